// SPDX-License-Identifier: GPL-2.0
/*
 * Gives a CQ an adapter's interrupts: they come in hard-interrupt context, and
 * after modify_cq() each waits for so many completions or so many microseconds.
 */
#include "fault.h"

static void deliver(struct fault_cq *cq)
{
	scoped_guard(spinlock_irqsave, &fault_lock) {
		if (!cq->armed || !cq->waiting)
			return;
		cq->armed = false;
		cq->waiting = 0;
		fault_count.interrupts++;
		fault_count.hard_interrupts += !!in_hardirq();
	}
	cq->handler(cq->ib, cq->ib->cq_context);
}

static enum hrtimer_restart period_over(struct hrtimer *timer)
{
	deliver(container_of(timer, struct fault_cq, timer));
	return HRTIMER_NORESTART;
}

/* Counts a completion, and says whether its interrupt must wait. */
static bool hold_back(struct fault_cq *cq)
{
	guard(spinlock_irqsave)(&fault_lock);
	if (!cq->armed || ++cq->waiting >= cq->count || !cq->period)
		return false;
	if (cq->waiting == 1) {
		fault_count.delayed_interrupts++;
		hrtimer_start(&cq->timer, cq->period * NSEC_PER_USEC, HRTIMER_MODE_REL);
	}
	return true;
}

static void completed(struct irq_work *work)
{
	struct fault_cq *cq = container_of(work, struct fault_cq, work);

	if (hold_back(cq)) {
		/* The driver is to report the next one too. */
		fault_device(cq->ib->device)->real.req_notify_cq(cq->ib, IB_CQ_NEXT_COMP);
		return;
	}
	hrtimer_try_to_cancel(&cq->timer);
	deliver(cq);
}

static void driver_handler(struct ib_cq *ib, void *context)
{
	struct fault_cq *cq = fault_cq(ib);

	if (cq)
		irq_work_queue(&cq->work);
}

/* ib_alloc_cq() sets its handler after the driver has made the CQ, but before it arms it. */
static void take_over(struct fault_cq *cq, struct ib_cq *ib)
{
	cq->ib = ib;
	cq->handler = ib->comp_handler;
	init_irq_work(&cq->work, completed);
#ifdef HAS_HRTIMER_SETUP
	hrtimer_setup(&cq->timer, period_over, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
#else
	hrtimer_init(&cq->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	cq->timer.function = period_over;
#endif
	ib->comp_handler = driver_handler;
}

int fault_req_notify_cq(struct ib_cq *ib, enum ib_cq_notify_flags flags)
{
	struct fault_cq *cq = fault_cq(ib);

	if (cq && cq->has_interrupts) {
		guard(spinlock_irqsave)(&fault_lock);
		if (!cq->handler && ib->comp_handler)
			take_over(cq, ib);
		cq->armed = true;
	}
	return fault_device(ib->device)->real.req_notify_cq(ib, flags);
}

int fault_modify_cq(struct ib_cq *ib, u16 count, u16 period)
{
	struct fault_cq *cq = fault_cq(ib);

	if (!cq)
		return -EOPNOTSUPP;
	guard(spinlock_irqsave)(&fault_lock);
	cq->count = count;
	cq->period = period;
	fault_count.moderations++;
	return 0;
}

/* The CQ's QPs are gone, so the driver reports nothing further. */
void fault_end_interrupts(struct fault_cq *cq)
{
	if (!cq->handler)
		return;
	irq_work_sync(&cq->work);
	hrtimer_cancel(&cq->timer);
	/* ib_free_cq() has done this already, but an interrupt that was held back may have come since. */
	if (cq->ib->poll_ctx == IB_POLL_WORKQUEUE || cq->ib->poll_ctx == IB_POLL_UNBOUND_WORKQUEUE)
		cancel_work_sync(&cq->ib->work);
}
