// SPDX-License-Identifier: GPL-2.0
/*
 * Symbols for the inline functions and macros that the Rust code needs. This is
 * also bindgen's input. None does more than the kernel's own wrapper would.
 */

#include <linux/bvec.h>
#include <linux/capability.h>
#include <linux/dim.h>
#include <linux/module.h>
#include <linux/net.h>
#include <linux/nsproxy.h>
#include <linux/percpu_counter.h>
#include <linux/proc_fs.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/seq_file.h>
#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/bc_xprt.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/svc_xprt.h>
#include <linux/sunrpc/xprt.h>
#include <linux/sysctl.h>
#include <linux/uaccess.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>
#include <net/net_namespace.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/mr_pool.h>
#include <rdma/rdma_cm.h>
#include <rdma/rw.h>

#include "trace.h"

/* module! has no key for this. It tells the two rpcrdma modules apart in sysfs. */
MODULE_VERSION("0.1.0-rust");

static bool configuring;
module_param(configuring, bool, 0644);
MODULE_PARM_DESC(configuring, "Hold up mounts and listeners until this is cleared, or for 30 s");

#define SHIM(type, name, ...) \
	type rpcrdma_##name(__VA_ARGS__); \
	type rpcrdma_##name(__VA_ARGS__)

#define CONSTANT(type, name, value) static const type RPCRDMA_##name __maybe_unused = (value)

#include "compat.h"

CONSTANT(gfp_t, GFP_TRY, GFP_NOIO | __GFP_NORETRY | __GFP_NOWARN);
CONSTANT(gfp_t, GFP_KERNEL, GFP_KERNEL);
CONSTANT(gfp_t, GFP_ZERO, __GFP_ZERO);
CONSTANT(gfp_t, GFP_IF_FREE, __GFP_COMP | __GFP_NOMEMALLOC | __GFP_NOWARN);
CONSTANT(int, NO_NODE, NUMA_NO_NODE);
CONSTANT(unsigned int, PF_NOIO, PF_MEMALLOC_NOIO);
CONSTANT(unsigned int, PF_RESERVES, PF_MEMALLOC);
CONSTANT(unsigned long, HZ, HZ);
CONSTANT(int, IPPROTO_TCP, IPPROTO_TCP);
CONSTANT(unsigned int, IPPROTO_MAX, IPPROTO_MAX);
CONSTANT(unsigned int, WQ_FLAGS, WQ_UNBOUND | WQ_MEM_RECLAIM);
CONSTANT(unsigned int, WQ_HIGHPRI, WQ_HIGHPRI);

/* bindgen's layouts are libclang's. These are the C compiler's. */
SHIM(size_t, layout_sum, void)
{
	return sizeof(struct rpc_xprt) + sizeof(struct rpc_rqst) + sizeof(struct rpc_task) +
	       sizeof(struct svc_xprt) + sizeof(struct svc_rqst) + sizeof(struct ib_device) +
	       sizeof(struct ib_cq) + sizeof(struct rdma_cm_id) + sizeof(struct rdma_rw_ctx);
}

/* Bits, time and waiting */
SHIM(void, set_bit, unsigned int bit, unsigned long *word) { set_bit(bit, word); }
SHIM(void, clear_bit, unsigned int bit, unsigned long *word) { clear_bit(bit, word); }
SHIM(void, wake_up_bit, unsigned int bit, unsigned long *word)
{
	smp_mb__after_atomic();
	wake_up_bit(word, bit);
}
SHIM(unsigned long, jiffies, void) { return jiffies; }
SHIM(ktime_t, ktime_get, void) { return ktime_get(); }
SHIM(void, wait_for_zero, atomic_t *count) { wait_var_event(count, !atomic_read_acquire(count)); }
SHIM(void, dec_and_wake, atomic_t *count)
{
	if (atomic_dec_and_test(count))
		wake_up_var(count);
}
SHIM(void, atomic_add, int n, atomic_t *count) { atomic_add(n, count); }

/* Work */
SHIM(struct workqueue_struct *, alloc_workqueue, const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", flags, 0, name);
}
SHIM(void, init_work, struct work_struct *work, work_func_t func) { INIT_WORK(work, func); }
SHIM(void, schedule_work, struct work_struct *work) { schedule_work(work); }
SHIM(void, init_delayed_work, struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}
SHIM(bool, queue_delayed_work, struct workqueue_struct *wq, struct delayed_work *work,
     unsigned long delay)
{
	return queue_delayed_work(wq, work, delay);
}
SHIM(bool, mod_delayed_work, struct workqueue_struct *wq, struct delayed_work *work,
     unsigned long delay)
{
	return mod_delayed_work(wq, work, delay);
}

/* Memory */
SHIM(unsigned int, memalloc_save, unsigned int flags) { return memalloc_flags_save(flags); }
SHIM(void, memalloc_restore, unsigned int flags) { memalloc_flags_restore(flags); }
SHIM(void *, kmalloc_node, size_t size, gfp_t gfp, int node) { return kmalloc_node(size, gfp, node); }
SHIM(char *, kstrdup, const char *s) { return kstrdup(s, GFP_KERNEL); }
SHIM(struct kmem_cache *, cache_create, const char *name, unsigned int size)
{
	return kmem_cache_create(name, size, 0, SLAB_HWCACHE_ALIGN, NULL);
}
SHIM(void *, cache_alloc, struct kmem_cache *cache, gfp_t gfp, int node)
{
	return kmem_cache_alloc_node(cache, gfp, node);
}
SHIM(struct page *, alloc_page, gfp_t gfp) { return alloc_page(gfp); }
SHIM(struct page *, alloc_pages_node, gfp_t gfp, int node, unsigned int order)
{
	return alloc_pages_node(node, gfp, order);
}
SHIM(void, get_page, struct page *page) { get_page(page); }
SHIM(void, put_page, struct page *page) { put_page(page); }
/* The test is that of sendpage_ok(). */
SHIM(bool, get_counted_page, struct page *page)
{
	struct folio *folio = page_folio(page);

	if (folio_test_slab(folio) || folio_ref_count(folio) < 1)
		return false;
	folio_get(folio);
	return true;
}
SHIM(void, put_counted_page, struct page *page)
{
	struct folio *folio = page_folio(page);

	if (!folio_test_slab(folio) && folio_ref_count(folio) >= 1)
		folio_put(folio);
}
SHIM(size_t, pages_to_folio_end, struct page *page)
{
	struct folio *folio = page_folio(page);

	return folio_nr_pages(folio) - folio_page_idx(folio, page);
}
SHIM(int, page_count, struct page *page) { return page_count(page); }
SHIM(bool, new_pages_are_clear, void) { return want_init_on_alloc(GFP_KERNEL); }
SHIM(void, clear_page, struct page *page) { clear_page(page_address(page)); }
SHIM(unsigned long, total_pages, void) { return totalram_pages(); }
SHIM(void *, page_address, struct page *page) { return page_address(page); }
SHIM(struct page *, virt_to_page, const void *address) { return virt_to_page(address); }
SHIM(struct scatterlist *, sg_set_next, struct scatterlist *sg, const struct bio_vec *bvec)
{
#ifdef CONFIG_NEED_SG_DMA_FLAGS
	sg->dma_flags = 0;
#endif
	sg_set_page(sg, bvec->bv_page, bvec->bv_len, bvec->bv_offset);
	return sg_next(sg);
}
SHIM(int, counter_init, struct percpu_counter *c) { return percpu_counter_init(c, 0, GFP_KERNEL); }
SHIM(void, counter_destroy, struct percpu_counter *c) { percpu_counter_destroy(c); }
SHIM(void, counter_add, struct percpu_counter *c, s64 n) { percpu_counter_add_local(c, n); }
SHIM(void, counter_set, struct percpu_counter *c, s64 n) { percpu_counter_set(c, n); }
SHIM(s64, counter_sum, struct percpu_counter *c) { return percpu_counter_sum_positive(c); }

/* The module's parameter */
SHIM(bool, is_configuring, void) { return READ_ONCE(configuring); }
SHIM(void, end_configuring, void) { WRITE_ONCE(configuring, false); }

/* Network namespaces */
SHIM(void, get_net, struct net *net) { get_net(net); }
SHIM(void, put_net, struct net *net) { put_net(net); }
SHIM(unsigned int, net_inode, struct net *net) { return net->ns.inum; }
SHIM(struct net *, current_net, void) { return current->nsproxy->net_ns; }
SHIM(bool, is_init_net, struct net *net) { return net_eq(net, &init_net); }
SHIM(bool, opened_by_net_admin, struct seq_file *file)
{
	return file_ns_capable(file->file, &init_user_ns, CAP_NET_ADMIN);
}

/* procfs */
SHIM(void *, inode_data, struct inode *inode) { return pde_data(inode); }
SHIM(void *, file_data, struct file *file) { return pde_data(file_inode(file)); }
SHIM(void *, seq_data, struct seq_file *seq) { return pde_data(file_inode(seq->file)); }
SHIM(bool, may_administer, struct file *file, struct net *net)
{
	return file_ns_capable(file, net->user_ns, CAP_NET_ADMIN);
}
SHIM(unsigned long, copy_from_user, void *to, const void __user *from, unsigned long len)
{
	return copy_from_user(to, from, len);
}

/* sunrpc */
SHIM(struct rpc_xprt *, main_xprt, struct rpc_clnt *clnt) { return rcu_dereference(clnt->cl_xprt); }
SHIM(void, xdr_buf_init, struct xdr_buf *buf, void *start, size_t len) { xdr_buf_init(buf, start, len); }

/* Verbs */
SHIM(bool, device_try_get, struct ib_device *device) { return ib_device_try_get(device); }
SHIM(struct ib_pd *, alloc_pd, struct ib_device *device) { return ib_alloc_pd(device, 0); }
SHIM(int, device_node, struct ib_device *device) { return ibdev_to_node(device); }
SHIM(bool, is_iwarp, struct ib_device *device, u32 port) { return rdma_protocol_iwarp(device, port); }
SHIM(unsigned int, online_cpus, void) { return num_online_cpus(); }
SHIM(unsigned int, node_cpus, int node) { return nr_cpus_node(node); }
SHIM(bool, device_wants_dim, struct ib_device *device)
{
	return device->use_cq_dim && device->ops.modify_cq;
}
SHIM(void, destroy_cq, struct ib_cq *cq) { ib_destroy_cq(cq); }
SHIM(int, poll_cq, struct ib_cq *cq, int count, struct ib_wc *wc) { return ib_poll_cq(cq, count, wc); }
SHIM(int, arm_cq, struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
}
SHIM(int, post_send, struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}
SHIM(int, post_recv, struct ib_qp *qp, const struct ib_recv_wr *wr) { return ib_post_recv(qp, wr, NULL); }
/* What rdma_rw uses of a queue pair when it destroys a context. */
SHIM(void, qp_stand_in, struct ib_qp *stand_in, struct ib_qp *qp)
{
	*stand_in = (struct ib_qp){ .device = qp->device, .pd = qp->pd };
	spin_lock_init(&stand_in->mr_lock);
	INIT_LIST_HEAD(&stand_in->rdma_mrs);
	swap(stand_in->mrs_used, qp->mrs_used);
}
SHIM(void, next_key, struct ib_mr *mr) { ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey)); }
/* Only bounce buffers limit the size of a mapping. */
SHIM(bool, dma_may_bounce, struct ib_device *device)
{
	return !ib_uses_virt_dma(device) && dma_max_mapping_size(device->dma_device) != SIZE_MAX;
}
/* Only those, and an IOMMU, prefer some size. */
SHIM(bool, dma_is_indirect, struct ib_device *device)
{
	return !ib_uses_virt_dma(device) && dma_opt_mapping_size(device->dma_device) != SIZE_MAX;
}
SHIM(unsigned int, dma_max_seg_size, struct ib_device *device) { return ib_dma_max_seg_size(device); }
SHIM(u64, dma_map, struct ib_device *device, void *start, size_t len, int direction)
{
	return ib_dma_map_single(device, start, len, direction);
}
SHIM(u64, dma_map_page, struct ib_device *device, const struct bio_vec *bvec, int direction)
{
	return ib_dma_map_page(device, bvec->bv_page, bvec->bv_offset, bvec->bv_len, direction);
}
SHIM(void, dma_unmap_page, struct ib_device *device, u64 address, size_t len, int direction)
{
	ib_dma_unmap_page(device, address, len, direction);
}
SHIM(int, dma_mapping_error, struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}
/* Leaves the memory as it is, since someone else may be using it by now. */
SHIM(void, dma_forget, struct ib_device *device, u64 address, size_t len, int direction)
{
	if (!ib_uses_virt_dma(device))
		dma_unmap_single_attrs(device->dma_device, address, len, direction,
				       DMA_ATTR_SKIP_CPU_SYNC);
}
SHIM(void, dma_to_cpu, struct ib_device *device, u64 address, size_t len, int direction)
{
	ib_dma_sync_single_for_cpu(device, address, len, direction);
}
SHIM(void, dma_to_device, struct ib_device *device, u64 address, size_t len, int direction)
{
	ib_dma_sync_single_for_device(device, address, len, direction);
}
SHIM(int, dma_map_sg, struct ib_device *device, struct scatterlist *sg, int entries, int direction)
{
	return ib_dma_map_sg(device, sg, entries, direction);
}
SHIM(void, dma_unmap_sg, struct ib_device *device, struct scatterlist *sg, int entries, int direction)
{
	ib_dma_unmap_sg(device, sg, entries, direction);
}
