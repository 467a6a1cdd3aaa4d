// SPDX-License-Identifier: GPL-2.0-only
/*
 * Takes an image from the service and puts it in force. The service has checked
 * the code, and is trusted as the loader of a module is; this checks the offsets.
 */
#include <linux/ctype.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "bypass.h"

static bool is_inside(const struct ub_load *request, u32 offset)
{
	return offset >= UB_HEADER_BYTES && offset < request->code_bytes;
}

static bool is_one_word(const char *name)
{
	size_t length = strnlen(name, UB_SITE_NAME_BYTES), i;

	for (i = 0; i < length; i++) {
		if (!isascii(name[i]) || !isgraph(name[i]))
			return false;
	}
	return length < UB_SITE_NAME_BYTES;
}

static int order_site(struct ub_site *site, const struct ub_site_order *order,
		      const struct ub_load *request)
{
	if (!is_one_word(order->name))
		return -EINVAL;
	if (order->entry && !(order->name[0] && is_inside(request, order->entry)))
		return -EINVAL;
	if (!order->name[0])
		return 0;

	if (!site->counters)
		site->counters = alloc_percpu(struct ub_counters);
	if (site->counters && !site->name)
		site->name = kstrdup(order->name, GFP_KERNEL);
	site->retired = order->retired;
	return site->name ? 0 : -ENOMEM;
}

static int copy_in(struct ub_image *image, kuid_t user, const struct ub_load *request)
{
	struct ub_fixup *fixups __free(kvfree) = NULL;
	u8 *code __free(kvfree) = NULL;
	unsigned int i;

	if (request->code_bytes <= UB_HEADER_BYTES || request->code_bytes > UB_MAX_IMAGE_BYTES ||
	    request->nr_fixups > request->code_bytes / UB_BYTES_PER_FIXUP)
		return -EINVAL;

	fixups = vmemdup_array_user(u64_to_user_ptr(request->fixups), request->nr_fixups,
				    sizeof(*fixups));
	if (IS_ERR(fixups))
		return PTR_ERR(no_free_ptr(fixups));
	for (i = 0; i < request->nr_fixups; i++) {
		if (!is_inside(request, fixups[i].instruction) ||
		    !is_inside(request, fixups[i].handler) ||
		    (i && fixups[i].instruction <= fixups[i - 1].instruction))
			return -EINVAL;
	}

	code = vmemdup_user(u64_to_user_ptr(request->code), request->code_bytes);
	if (IS_ERR(code))
		return PTR_ERR(no_free_ptr(code));
	image->text = ub_text_get(user, code, request->code_bytes, fixups, request->nr_fixups);
	return PTR_ERR_OR_ZERO(image->text);
}

/**
 * ub_image_free() - Free an image, and its text unless another image shares that.
 * @image: An image that no CPU can be running.
 */
void ub_image_free(struct ub_image *image)
{
	ub_text_put(image->text);
	kfree(image);
}

static void free_later(struct work_struct *work)
{
	ub_image_free(container_of(to_rcu_work(work), struct ub_image, free));
}

/**
 * ub_image_load() - Replace a process's image, and update its sites.
 * @process: The process.
 * @request: The new image, which may be empty. The old one is freed after a grace period.
 *
 * Context: The caller holds ub_lock.
 * Return: 0, -ESTALE if the process's code has changed since it was read, -EINVAL if
 * @request is malformed, or another negative error.
 */
int ub_image_load(struct ub_process *process, const struct ub_load *request)
{
	struct ub_cache *cache = ub_cache_of(process);
	struct ub_image *image = NULL, *old;
	unsigned int i;
	int err;

	for (i = 0; i < UB_SITES; i++) {
		err = order_site(&process->sites[i], &request->sites[i], request);
		if (err)
			return err;
	}
	if (!cache || READ_ONCE(cache->stale))
		return request->code_bytes ? -ESTALE : 0;

	if (request->code_bytes) {
		image = kzalloc(sizeof(*image), GFP_KERNEL);
		err = image ? copy_in(image, process->user, request) : -ENOMEM;
		if (err) {
			kfree(image);
			return err;
		}
		for (i = 0; i < UB_SITES; i++)
			image->entries[i] = request->sites[i].entry;
		this_cpu_inc(ub_totals.loads);
	}

	old = rcu_replace_pointer(cache->image, image, lockdep_is_held(&ub_lock));
	if (old) {
		INIT_RCU_WORK(&old->free, free_later);
		queue_rcu_work(ub_workqueue, &old->free);
	}
	return 0;
}
