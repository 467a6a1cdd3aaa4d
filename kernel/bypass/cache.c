// SPDX-License-Identifier: GPL-2.0-only
/*
 * Gives the service a process's code, and notices when that code changes.
 *
 * Only code whose every change can be seen is given out: the vDSO, and pages of
 * the files that files.c accepts. An MMU notifier reports unmapping, mprotect
 * and copy-on-write. It would not report a write to the file, so the inodes are
 * looked at before each path; nor a debugger's second write to a private copy,
 * so anonymous pages are refused.
 */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "bypass.h"

/* The cache in which this CPU is running a path, or NULL. Other CPUs only compare it. */
static DEFINE_PER_CPU(struct ub_cache *, running);

/**
 * ub_cache_enter() - Announce that this CPU is about to run a path of a cache.
 * @cache: The cache.
 *
 * Until ub_cache_leave(), a change to the process's code waits for this CPU.
 *
 * Context: Interrupts must be disabled.
 * Return: True if the path may run, or false if the cache is stale.
 */
bool ub_cache_enter(struct ub_cache *cache)
{
	/* Pairs with invalidate(): either it sees this CPU, or this CPU sees the cache stale. */
	smp_store_mb(*this_cpu_ptr(&running), cache);
	if (!READ_ONCE(cache->stale))
		return true;

	ub_cache_leave();
	return false;
}

/**
 * ub_cache_leave() - End what a successful ub_cache_enter() began.
 */
void ub_cache_leave(void)
{
	/* Pairs with the wait in invalidate(), which then comes after all that the path did. */
	smp_store_release(this_cpu_ptr(&running), NULL);
}

/*
 * The caller may hold a page that the whole machine needs, such as one of the C
 * library's, and comes here once for each process that maps it. So this waits
 * only for a thread that is in the middle of the old code. That is brief: a path
 * has a budget, takes no lock and cannot be interrupted.
 */
static void invalidate(struct mmu_notifier *notifier, const struct mmu_notifier_range *range)
{
	struct ub_cache *cache = container_of(notifier, struct ub_cache, notifier);
	unsigned long index = PFN_DOWN(range->start);
	unsigned int cpu;

	if (!xa_find(&cache->pages, &index, PFN_DOWN(range->end - 1), XA_PRESENT))
		return;

	/* Pairs with ub_cache_enter(). A CPU joins the mask before it runs a task of the mm. */
	smp_store_mb(cache->stale, true);
	for_each_cpu(cpu, mm_cpumask(range->mm))
		smp_cond_load_acquire(per_cpu_ptr(&running, cpu), VAL != cache);
}

static int invalidate_start(struct mmu_notifier *notifier, const struct mmu_notifier_range *range)
{
	invalidate(notifier, range);
	return 0;
}

static const struct mmu_notifier_ops notifier_ops = {
	.invalidate_range_start = invalidate_start,
	/* This catches a page that the service read while the change was under way. */
	.invalidate_range_end = invalidate,
};

/**
 * ub_cache_is_fresh() - Check that none of a cache's code has changed.
 * @cache: The cache, which is marked stale if one of its files has changed.
 *
 * Return: True if its translation may still be used.
 */
bool ub_cache_is_fresh(struct ub_cache *cache)
{
	/* Pairs with watch_file(). */
	unsigned int i, nr_files = smp_load_acquire(&cache->nr_files);

	for (i = 0; i < nr_files && !READ_ONCE(cache->stale); i++) {
		if (ub_file_has_changed(&cache->files[i]))
			WRITE_ONCE(cache->stale, true);
	}
	return !READ_ONCE(cache->stale);
}

static int watch_file(struct ub_process *process, struct file *file)
{
	struct ub_cache *cache = ub_cache_of(process);
	unsigned int i;
	int err;

	for (i = 0; i < cache->nr_files; i++) {
		if (file_inode(cache->files[i].file) == file_inode(file))
			return 0;
	}
	if (i == UB_MAX_FILES)
		return -EPERM;

	err = ub_file_watch(&cache->files[i], process, file);
	if (err)
		return err;
	/* Pairs with ub_cache_is_fresh(). */
	smp_store_release(&cache->nr_files, i + 1);
	return 0;
}

static int watch_mapping(struct ub_process *process, struct vm_area_struct *vma)
{
	const vm_flags_t wanted = VM_READ | VM_EXEC;
	const vm_flags_t unwanted = VM_WRITE | VM_SHARED | VM_IO | VM_PFNMAP | VM_HUGETLB;

	if (!vma || (vma->vm_flags & (wanted | unwanted)) != wanted || vma_is_anonymous(vma))
		return -EPERM;
	if (vma->vm_file)
		return watch_file(process, vma->vm_file);
	return vma->vm_start == (unsigned long)vma->vm_mm->context.vdso ? 0 : -EPERM;
}

/*
 * A page that is not present gives -EAGAIN, since it has not run lately. With fault_in, only
 * one that would have to come from a disk does.
 */
static int copy_page_of_code(struct mm_struct *mm, struct ub_read *request)
{
	unsigned int flags = request->fault_in ? FOLL_NOWAIT : FOLL_NOFAULT;
	struct page *page;
	int err = 0;
	long found;

#ifdef HAVE_GUP_VMAS
	found = get_user_pages_remote(mm, request->address, 1, flags, &page, NULL, NULL);
#else
	found = get_user_pages_remote(mm, request->address, 1, flags, &page, NULL);
#endif
	if (found != 1)
		return -EAGAIN;
	if (PageAnon(page))
		err = -EPERM;
	else
		memcpy_from_page(request->page, page, 0, PAGE_SIZE);
	put_page(page);
	return err;
}

static int watch_and_copy(struct ub_process *process, struct ub_read *request)
{
	struct ub_cache *cache = ub_cache_of(process);
	unsigned long address = request->address;
	struct mm_struct *mm = process->mm;
	void *watched;
	int err;

	err = watch_mapping(process, vma_lookup(mm, address));
	if (err)
		return err;

	watched = xa_store(&cache->pages, PFN_DOWN(address), xa_mk_value(0), GFP_KERNEL);
	err = xa_err(watched) ?: copy_page_of_code(mm, request);
	if (err && !watched)
		xa_erase(&cache->pages, PFN_DOWN(address));
	return err;
}

static int create_cache(struct ub_process *process)
{
	struct ub_cache *cache = kzalloc(sizeof(*cache), GFP_KERNEL);
	int err;

	if (!cache)
		return -ENOMEM;
	xa_init(&cache->pages);
	cache->notifier.ops = &notifier_ops;

	err = mmap_write_lock_killable(process->mm);
	if (!err) {
		err = __mmu_notifier_register(&cache->notifier, process->mm);
		mmap_write_unlock(process->mm);
	}
	if (err)
		kfree(cache);
	else
		rcu_assign_pointer(process->cache, cache);
	return err;
}

/**
 * ub_cache_read() - Copy a page of a process's code for the service, and watch it for
 * changes.
 * @process: The process, which gets a cache if it has none.
 * @request: Names the page, and receives its bytes.
 *
 * Context: The caller holds ub_lock.
 * Return: 0, -EPERM if the page may not be translated, -EAGAIN if it cannot be read just
 * now, -ESRCH if the process has exited, or another negative error.
 */
int ub_cache_read(struct ub_process *process, struct ub_read *request)
{
	struct mm_struct *mm = process->mm;
	int err = 0;

	if (!PAGE_ALIGNED(request->address))
		return -EINVAL;
	if (!mmget_not_zero(mm))
		return -ESRCH;

	if (!ub_cache_of(process))
		err = create_cache(process);
	if (!err)
		err = mmap_read_lock_killable(mm);
	if (!err) {
		err = watch_and_copy(process, request);
		mmap_read_unlock(mm);
	}
	mmput(mm);
	return err;
}

static void free_cache(struct work_struct *work)
{
	struct ub_cache *cache = container_of(to_rcu_work(work), struct ub_cache, free);
	struct ub_image *image = rcu_dereference_protected(cache->image, true);
	unsigned int i;

	mmu_notifier_unregister(&cache->notifier, cache->notifier.mm);
	if (image)
		ub_image_free(image);
	for (i = 0; i < cache->nr_files; i++)
		fput(cache->files[i].file);
	xa_destroy(&cache->pages);
	kfree(cache);
}

/**
 * ub_cache_discard() - Detach a process's cache, and free it and its image after a grace
 * period.
 * @process: The process. It need not have a cache.
 *
 * Context: The caller holds ub_lock.
 */
void ub_cache_discard(struct ub_process *process)
{
	struct ub_cache *cache = ub_cache_of(process);

	if (!cache)
		return;
	RCU_INIT_POINTER(process->cache, NULL);
	INIT_RCU_WORK(&cache->free, free_cache);
	queue_rcu_work(ub_workqueue, &cache->free);
}
