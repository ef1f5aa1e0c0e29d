// SPDX-License-Identifier: GPL-2.0
/*
 * Gives soft devices a real PCI device for their DMA, so that the kernel's own
 * DMA API maps every buffer: through the IOMMU, or through swiotlb if the device
 * is in an identity domain. The drivers of drivers/ then reach memory as that
 * device would, by translating each address at the time of the access.
 */
#include "fault.h"

#include <linux/iommu.h>
#include <linux/pci.h>
#include <trace/events/iommu.h>

bool fault_strict;
struct device *fault_dma_device;
static struct iommu_domain *domain;

/* What an unmapped address leads to. siw goes on from it for a whole message. */
static u8 *nowhere;
#define NOWHERE_SIZE SZ_128K

void *fault_dma_to_ptr(u64 address)
{
	phys_addr_t phys;

	if (!fault_dma_device)
		return (void *)(uintptr_t)address;
	phys = iommu_iova_to_phys(domain, address);
	if (phys && pfn_valid(PHYS_PFN(phys)))
		return phys_to_virt(phys);
	pr_err_ratelimited("BUG: DMA at %#llx, which is not mapped\n", address);
	return nowhere + offset_in_page(address);
}
EXPORT_SYMBOL_GPL(fault_dma_to_ptr);

/* No other device of a guest maps anything through the IOMMU. */
static void count_map(void *unused, unsigned long iova, phys_addr_t phys, size_t size)
{
	guard(spinlock_irqsave)(&fault_lock);
	fault_count.iommu_mappings++;
	fault_gauge.live_iommu_pages += size >> PAGE_SHIFT;
}

static void count_unmap(void *unused, unsigned long iova, size_t size, size_t unmapped)
{
	guard(spinlock_irqsave)(&fault_lock);
	fault_count.iommu_unmappings++;
	fault_gauge.live_iommu_pages -= unmapped >> PAGE_SHIFT;
}

/* This works once, and comes before any soft device is made. */
int fault_use_dma(const char *slot)
{
	struct pci_dev *pci;
	u8 number;

	if (xchg(&fault_strict, true))
		return -EBUSY;
	if (!strcmp(slot, "none"))
		return 0;
	if (kstrtou8(slot, 16, &number))
		return -EINVAL;
	pci = pci_get_domain_bus_and_slot(0, 0, PCI_DEVFN(number, 0));
	if (!pci)
		return -ENODEV;
	WRITE_ONCE(fault_dma_device, &pci->dev);
	domain = iommu_get_domain_for_dev(&pci->dev);
	if (!domain)
		return -ENODEV;
	nowhere = kzalloc(NOWHERE_SIZE, GFP_KERNEL);
	if (!nowhere)
		return -ENOMEM;
	dma_set_max_seg_size(&pci->dev, UINT_MAX);
	return dma_set_mask_and_coherent(&pci->dev, DMA_BIT_MASK(64)) ?:
	       register_trace_map(count_map, NULL) ?: register_trace_unmap(count_unmap, NULL);
}

void fault_drop_dma(void)
{
	if (nowhere) {
		unregister_trace_map(count_map, NULL);
		unregister_trace_unmap(count_unmap, NULL);
		tracepoint_synchronize_unregister();
	}
	kfree(nowhere);
	put_device(fault_dma_device);
}
