// SPDX-License-Identifier: GPL-2.0
/* Wraps each soft RDMA device for the rest of its life, and gives it its traits. */
#include "fault.h"

#include <rdma/iw_cm.h>

static LIST_HEAD(devices);
struct fault_traits fault_traits;

/* For the wrappers, which run only while their device is listed. */
struct fault_device *fault_device(struct ib_device *ib)
{
	struct fault_device *dev;

	guard(spinlock_irqsave)(&fault_lock);
	list_for_each_entry(dev, &devices, node)
		if (dev->ib == ib)
			return dev;
	BUG();
}

/* The caller ends with ib_device_put(). */
struct fault_device *fault_device_get(const char *name)
{
	struct fault_device *dev;

	guard(spinlock_irqsave)(&fault_lock);
	list_for_each_entry(dev, &devices, node)
		if (!strcmp(dev->ib->name, name) && ib_device_try_get(dev->ib))
			return dev;
	return NULL;
}

void fault_revive_all(void)
{
	struct fault_device *dev;

	guard(spinlock_irqsave)(&fault_lock);
	list_for_each_entry(dev, &devices, node)
		WRITE_ONCE(dev->dead, false);
}

/* A device's node is its parent's. A soft one has no parent, and the core must not see this one go. */
int fault_set_node(struct fault_device *dev, const char *number)
{
	int node;

	if (kstrtoint(number, 10, &node) || node >= (int)nr_node_ids)
		return -EINVAL;
	if (dev->ib->dev.parent && dev->ib->dev.parent != &dev->parent)
		return -EBUSY;
	set_dev_node(&dev->parent, node);
	WRITE_ONCE(dev->ib->dev.parent, node < 0 ? NULL : &dev->parent);
	return 0;
}

static void apply_traits(struct fault_device *dev)
{
	const struct fault_traits *traits = &fault_traits;
	struct ib_device *ib = dev->ib;
	struct ib_device_attr *attrs = &ib->attrs;

#define LOWER(field, limit) (attrs->field = min_not_zero((u32)dev->real_attrs.field, limit))
	LOWER(max_send_sge, traits->sges);
	LOWER(max_recv_sge, traits->recv_sges ?: traits->sges);
	LOWER(max_sge_rd, traits->read_sges ?: traits->sges);
	LOWER(max_fast_reg_page_list_len, traits->region_pages);
	LOWER(max_qp_wr, traits->queue_depth);
	LOWER(max_cqe, traits->cq_depth);
	LOWER(max_qp_rd_atom, traits->read_depth);
	LOWER(max_qp_init_rd_atom, traits->initiator_depth ?: traits->read_depth);
	attrs->max_sgl_rd = traits->max_sgl_rd;
	attrs->device_cap_flags = dev->real_attrs.device_cap_flags;
	if (traits->hide_frwr)
		attrs->device_cap_flags &= ~(u64)IB_DEVICE_MEM_MGT_EXTENSIONS;
	attrs->kernel_cap_flags = dev->real_attrs.kernel_cap_flags;
	if (traits->gaps)
		attrs->kernel_cap_flags |= IBK_SG_GAPS_REG;
	ib->ops.driver_id = traits->driver ?: dev->real.driver_id;
	if (traits->moderation)
		ib->ops.modify_cq = fault_modify_cq;
	ib->use_cq_dim = !!traits->moderation;
}

/* Applies to the devices that exist and to those that come. */
void fault_set_traits(const struct fault_traits *new)
{
	struct fault_device *dev;

	guard(spinlock_irqsave)(&fault_lock);
	fault_traits = *new;
	list_for_each_entry(dev, &devices, node)
		apply_traits(dev);
}

static int fault_iw_create_listen(struct iw_cm_id *id, int backlog)
{
	scoped_guard(spinlock_irqsave, &fault_lock)
		fault_count.listener_tos = id->tos_set ? id->tos : 0;
	return fault_device(id->device)->real.iw_create_listen(id, backlog);
}

/* The core frees QP1's PD, which is not counted, through the wrappers too. */
static DEFINE_XARRAY(pds);

static int fault_alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	struct fault_device *dev = fault_device(pd->device);
	int err;

	if (udata || READ_ONCE(dev->registrar) == current)
		return dev->real.alloc_pd(pd, udata);
	err = fault_inject(FAULT_ALLOC_PD) ?: xa_insert(&pds, (unsigned long)pd, pd, GFP_KERNEL);
	if (err)
		return err;
	err = dev->real.alloc_pd(pd, udata);
	if (err) {
		xa_erase(&pds, (unsigned long)pd);
		return err;
	}
	guard(spinlock_irqsave)(&fault_lock);
	fault_gauge.live_pds++;
	return 0;
}

static int fault_dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	if (xa_erase(&pds, (unsigned long)pd)) {
		guard(spinlock_irqsave)(&fault_lock);
		fault_gauge.live_pds--;
	}
	return fault_device(pd->device)->real.dealloc_pd(pd, udata);
}

/*
 * Other clients still use the verbs after this one's remove() would have run,
 * so the record goes only when the driver frees the device.
 */
static void fault_dealloc_driver(struct ib_device *ib)
{
	struct fault_device *dev = fault_device(ib);

	scoped_guard(spinlock_irqsave, &fault_lock) {
		if (dev->objects)
			fault_violation(dev, "%u regions, QPs or CQs left behind", dev->objects);
		list_del(&dev->node);
	}
	ib->ops = dev->real;
	ib->ops.dealloc_driver(ib);
	/* Records of objects that were left behind still point at it. */
	if (dev->objects)
		return;
	kfree(dev);
	module_put(THIS_MODULE);
}

/* work.c relies on a driver that copies each work request as it is posted. */
static bool is_soft(struct ib_device *ib)
{
	return ib->ops.driver_id == RDMA_DRIVER_RXE || ib->ops.driver_id == RDMA_DRIVER_SIW;
}

/*
 * This runs before any ib_client hears of the device. Our own add() would be
 * too late: rdma_cm's comes first, and connections can be made in between.
 */
static int wrap_device(struct device *device)
{
	struct ib_device *ib = container_of(device, struct ib_core_device, dev)->owner;
	struct fault_device *dev;

	/* A device has a twin in each other network namespace. */
	if (device != &ib->dev || !is_soft(ib))
		return 0;

	/* Injected allocation failures must not let a device escape the checker. */
	dev = kzalloc(sizeof(*dev), GFP_KERNEL | __GFP_NOFAIL);
	dev->ib = ib;
	dev->registrar = current;
	dev->real = ib->ops;
	dev->real_attrs = ib->attrs;
	__module_get(THIS_MODULE);
	ib->dma_device = READ_ONCE(fault_dma_device);
	scoped_guard(spinlock_irqsave, &fault_lock) {
		list_add(&dev->node, &devices);
		apply_traits(dev);
	}

#define WRAP(verb) smp_store_release(&ib->ops.verb, fault_##verb)
	/* Whatever undoes or uses an object is wrapped before what makes it. */
	WRAP(dealloc_driver);
	WRAP(dealloc_pd);
	WRAP(dereg_mr);
	WRAP(destroy_cq);
	WRAP(destroy_qp);
	WRAP(drain_rq);
	WRAP(drain_sq);
	WRAP(map_mr_sg);
	WRAP(modify_qp);
	WRAP(poll_cq);
	WRAP(post_recv);
	WRAP(post_send);
	WRAP(req_notify_cq);
	WRAP(alloc_mr);
	WRAP(alloc_pd);
	WRAP(create_qp);
	WRAP(create_cq);
	if (ib->ops.iw_create_listen)
		WRAP(iw_create_listen);
	return 0;
}

static int add_device(struct ib_device *ib)
{
	if (ib->ops.create_cq != fault_create_cq)
		return -EOPNOTSUPP;
	WRITE_ONCE(fault_device(ib)->registrar, NULL);
	return 0;
}

static struct class_interface interface = { .add_dev = wrap_device };
static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

int fault_watch_devices(void)
{
	/* The core does not export its class, but gives it to every device. */
	struct sample { struct ib_device ib; } *sample = ib_alloc_device(sample, ib);
	int err;

	if (!sample)
		return -ENOMEM;
	interface.class = sample->ib.dev.class;
	ib_dealloc_device(&sample->ib);

	err = class_interface_register(&interface);
	if (err)
		return err;
	err = ib_register_client(&client);
	if (err)
		class_interface_unregister(&interface);
	return err;
}

void fault_unwatch_devices(void)
{
	ib_unregister_client(&client);
	class_interface_unregister(&interface);
}
