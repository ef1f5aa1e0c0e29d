// SPDX-License-Identifier: GPL-2.0
/*
 * Puts a soft device behind DMA operations that merge adjacent scatterlist
 * entries, as an IOMMU does, and that check each unmapping against its mapping.
 * They can instead move each entry that is less than a page, as swiotlb does.
 * Addresses stay kernel virtual ones, which is what rxe and siw expect.
 */
#include "fault.h"

#include <linux/dma-map-ops.h>
#include <linux/hashtable.h>

struct mapping {
	struct hlist_node hash;
	/* An address and its bytes, or a scatterlist and the entries that it was given with. */
	u64 key;
	size_t size;
	enum dma_data_direction direction;
};

static DEFINE_HASHTABLE(mappings, 12);

/* Where in its two pages a bounced entry lies: on one of swiotlb's odd slots. */
#define BOUNCE_OFFSET	(PAGE_SIZE / 2)

static bool remember(u64 key, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping = kmalloc_obj(*mapping, GFP_ATOMIC);

	if (!mapping)
		return false;
	*mapping = (struct mapping){ .key = key, .size = size, .direction = direction };
	guard(spinlock_irqsave)(&fault_lock);
	hash_add(mappings, &mapping->hash, key);
	fault_count.mappings++;
	fault_gauge.live_mappings++;
	return true;
}

/* An unknown key is from before the device came here. A wrong size leaves the mapping live. */
static void forget(u64 key, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping;

	guard(spinlock_irqsave)(&fault_lock);
	hash_for_each_possible(mappings, mapping, hash, key) {
		if (mapping->key == key && mapping->size == size && mapping->direction == direction) {
			hash_del(&mapping->hash);
			kfree(mapping);
			fault_gauge.live_mappings--;
			return;
		}
	}
}

static dma_addr_t map_phys(struct device *dev, phys_addr_t phys, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	dma_addr_t address = (uintptr_t)phys_to_virt(phys);

	if (fault_inject(FAULT_MAP_PAGE) || !remember(address, size, direction))
		return DMA_MAPPING_ERROR;
	return address;
}

static void unmap_phys(struct device *dev, dma_addr_t address, size_t size,
		       enum dma_data_direction direction, unsigned long attrs)
{
	forget(address, size, direction);
}

static int map_sg(struct device *dev, struct scatterlist *list, int entries,
		  enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *from, *to = NULL;
	int i, mapped = 0, err = fault_inject(FAULT_MAP_LIST);

	if (err)
		return err;
	if (!remember((uintptr_t)list, entries, direction))
		return -ENOMEM;
	for_each_sg(list, from, entries, i) {
		dma_addr_t address = (uintptr_t)sg_virt(from);

		/* Whoever goes on past the mapped entries finds these, and fails. */
		sg_dma_address(from) = DMA_MAPPING_ERROR;
		sg_dma_len(from) = 0;
		if (!to || sg_dma_address(to) + sg_dma_len(to) != address) {
			to = to ? sg_next(to) : list;
			sg_dma_address(to) = address;
			mapped++;
		}
		sg_dma_len(to) += from->length;
	}
	guard(spinlock_irqsave)(&fault_lock);
	fault_count.merged_entries += entries - mapped;
	return mapped;
}

static void unmap_sg(struct device *dev, struct scatterlist *list, int entries,
		     enum dma_data_direction direction, unsigned long attrs)
{
	forget((uintptr_t)list, entries, direction);
}

static void unbounce(struct scatterlist *list, int entries, bool copy)
{
	struct scatterlist *entry;
	int i;

	for_each_sg(list, entry, entries, i) {
		void *address = (void *)(uintptr_t)sg_dma_address(entry);

		if (entry->length >= PAGE_SIZE)
			continue;
		if (copy)
			memcpy(sg_virt(entry), address, entry->length);
		free_pages((unsigned long)address - BOUNCE_OFFSET, 1);
	}
}

static int bounce_sg(struct device *dev, struct scatterlist *list, int entries,
		     enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *entry;
	int i;

	for_each_sg(list, entry, entries, i) {
		void *address = sg_virt(entry);

		if (entry->length < PAGE_SIZE) {
			void *pages = (void *)__get_free_pages(GFP_ATOMIC | __GFP_COMP, 1);

			if (!pages)
				break;
			address = memcpy(pages + BOUNCE_OFFSET, address, entry->length);
			guard(spinlock_irqsave)(&fault_lock);
			fault_count.bounced_entries++;
		}
		sg_dma_address(entry) = (uintptr_t)address;
		sg_dma_len(entry) = entry->length;
	}
	if (i == entries && remember((uintptr_t)list, entries, direction))
		return entries;
	unbounce(list, i, false);
	return -EIO;
}

static void unbounce_sg(struct device *dev, struct scatterlist *list, int entries,
			enum dma_data_direction direction, unsigned long attrs)
{
	unbounce(list, entries, direction != DMA_TO_DEVICE);
	forget((uintptr_t)list, entries, direction);
}

static bool is_quiet;

static size_t max_bounce_size(struct device *dev)
{
	return READ_ONCE(is_quiet) ? SIZE_MAX : SZ_256K;
}

static const struct dma_map_ops merging_ops = {
	.map_phys = map_phys,
	.unmap_phys = unmap_phys,
	.map_sg = map_sg,
	.unmap_sg = unmap_sg,
};

static const struct dma_map_ops bouncing_ops = {
	.map_phys = map_phys,
	.unmap_phys = unmap_phys,
	.map_sg = bounce_sg,
	.unmap_sg = unbounce_sg,
	.max_mapping_size = max_bounce_size,
};

/* Only the DMA API ever sees it, so it is not registered. */
static struct device_dma_parameters parameters = { .max_segment_size = UINT_MAX };
static struct device iommu = {
	.init_name = KBUILD_MODNAME,
	.coherent_dma_mask = U64_MAX,
	.dma_mask = &iommu.coherent_dma_mask,
	.dma_parms = &parameters,
};

/* This lasts as long as the device does. All devices have the kind that was asked for last. */
int fault_add_iommu(struct fault_device *dev, enum fault_iommu kind)
{
	if (!IS_ENABLED(CONFIG_ARCH_HAS_DMA_OPS) || !IS_ENABLED(CONFIG_NEED_SG_DMA_LENGTH))
		return -EOPNOTSUPP;
	WRITE_ONCE(is_quiet, kind == FAULT_BOUNCE_QUIETLY);
	set_dma_ops(&iommu, kind == FAULT_MERGE ? &merging_ops : &bouncing_ops);
	WRITE_ONCE(dev->ib->dma_device, &iommu);
	return 0;
}
