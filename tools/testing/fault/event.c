// SPDX-License-Identifier: GPL-2.0
/* Kills devices, breaks queue pairs and raises the events that hardware would. */
#include "fault.h"

static const char *const event_names[] = {
	[IB_EVENT_CQ_ERR] = "cq_error",
	[IB_EVENT_QP_FATAL] = "qp_fatal",
	[IB_EVENT_QP_REQ_ERR] = "qp_request_error",
	[IB_EVENT_QP_ACCESS_ERR] = "qp_access_error",
	[IB_EVENT_DEVICE_FATAL] = "device_fatal",
	[IB_EVENT_PORT_ACTIVE] = "port_active",
	[IB_EVENT_PORT_ERR] = "port_error",
};

static int parse_event(const char *name, enum ib_event_type *type)
{
	for (*type = 0; *type < ARRAY_SIZE(event_names); ++*type)
		if (event_names[*type] && !strcmp(event_names[*type], name))
			return 0;
	return -EINVAL;
}

/* Moves a QP to the error state, which flushes its work. */
static void break_qp(struct fault_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };

	lockdep_assert_held(&fault_mutex);
	scoped_guard(spinlock_irqsave, &fault_lock) {
		qp->broken = true;
		qp->doomed = false;
		fault_count.qps_broken++;
	}
	if (qp->dev->real.modify_qp(qp->ib, &attr, IB_QP_STATE, NULL)) {
		/* One that is still in the reset state cannot break, and stays under check. */
		guard(spinlock_irqsave)(&fault_lock);
		qp->broken = false;
	}
}

static void fault_break_doomed(struct work_struct *work)
{
	struct fault_qp *qp;

	guard(mutex)(&fault_mutex);
	list_for_each_entry(qp, &fault_qps, node)
		if (qp->ib && READ_ONCE(qp->doomed))
			break_qp(qp);
}
DECLARE_WORK(fault_doom_work, fault_break_doomed);

void fault_kill(struct fault_device *dev)
{
	struct fault_qp *qp;

	guard(mutex)(&fault_mutex);
	WRITE_ONCE(dev->dead, true);
	list_for_each_entry(qp, &fault_qps, node)
		if (qp->ib && qp->dev == dev)
			break_qp(qp);
}

static void count_event(void)
{
	guard(spinlock_irqsave)(&fault_lock);
	fault_count.events++;
}

/* Unlike ib_dispatch_event(), this cannot lose the event to a failed allocation. */
int fault_device_event(struct fault_device *dev, const char *name)
{
	struct ib_event event = { .device = dev->ib, .element.port_num = 1 };
	struct ib_event_handler *handler;

	if (parse_event(name, &event.event) || event.event < IB_EVENT_DEVICE_FATAL)
		return -EINVAL;
	guard(rwsem_read)(&dev->ib->event_handler_rwsem);
	list_for_each_entry(handler, &dev->ib->event_handler_list, list)
		handler->handler(handler, &event);
	count_event();
	return 0;
}

/* Some drivers call these handlers from their interrupt, so they must not sleep. */
static void raise_on_qp(struct ib_qp *qp, enum ib_event_type type)
{
	struct ib_event event = { .device = qp->device, .event = type };
	struct ib_cq *cq = qp->recv_cq;

	guard(irqsave)();
	if (type == IB_EVENT_CQ_ERR) {
		event.element.cq = cq;
		if (cq->event_handler)
			cq->event_handler(&event, cq->cq_context);
		event.event = IB_EVENT_QP_FATAL;
	}
	event.element.qp = qp;
	qp->event_handler(&event, qp->qp_context);
	count_event();
}

int fault_qp_event(struct fault_device *dev, const char *name)
{
	enum ib_event_type type;
	struct fault_qp *qp;

	if (parse_event(name, &type) || type > IB_EVENT_DEVICE_FATAL)
		return -EINVAL;
	guard(mutex)(&fault_mutex);
	list_for_each_entry(qp, &fault_qps, node) {
		if (!qp->ib || qp->dev != dev)
			continue;
		raise_on_qp(qp->ib, type);
		break_qp(qp);
	}
	return 0;
}
