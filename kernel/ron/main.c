// SPDX-License-Identifier: GPL-2.0-only
/*
 * locktune_ron: hands chosen spinlocks round the CPUs in a given order.
 *
 * The module does nothing until a configuration is written to it. Its files
 * are in procfs because debugfs is closed under lockdown, a sysfs attribute is
 * too small for a large ring, and an open device would block unloading.
 */
#include <linux/capability.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "internal.h"

struct ron_config __rcu *ron_active __read_mostly;

/* Held to replace ron_active, and to use it outside the hook. */
static DEFINE_MUTEX(config_mutex);
static struct proc_dir_entry *proc_dir;

static struct ron_config *active_config(void)
{
	return rcu_dereference_protected(ron_active, lockdep_is_held(&config_mutex));
}

static int show_active(struct seq_file *file,
		       void (*show)(struct seq_file *, const struct ron_config *))
{
	mutex_lock(&config_mutex);
	if (active_config())
		show(file, active_config());
	mutex_unlock(&config_mutex);
	return 0;
}

static void show_text(struct seq_file *file, const struct ron_config *config)
{
	seq_puts(file, config->text);
}

static int config_show(struct seq_file *file, void *unused)
{
	return show_active(file, show_text);
}

static int stats_show(struct seq_file *file, void *unused)
{
	return show_active(file, ron_show_locks);
}

static int pairs_show(struct seq_file *file, void *unused)
{
	return show_active(file, ron_show_pairs);
}

static int config_open(struct inode *inode, struct file *file)
{
	/* The text holds kernel addresses. */
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	return single_open(file, config_show, NULL);
}

/* One write is one whole configuration: it replaces the old one or fails. */
static ssize_t config_write(struct file *file, const char __user *buffer, size_t size,
			    loff_t *offset)
{
	struct ron_config *config;
	char *text;

	if (size > RON_MAX_CONFIG_BYTES)
		return -E2BIG;
	text = memdup_user_nul(buffer, size);
	if (IS_ERR(text))
		return PTR_ERR(text);
	config = strlen(text) == size ? ron_config_parse(text) : ERR_PTR(-EINVAL);
	kfree(text);
	if (IS_ERR(config))
		return PTR_ERR(config);

	mutex_lock(&config_mutex);
	config = rcu_replace_pointer(ron_active, config, lockdep_is_held(&config_mutex));
	mutex_unlock(&config_mutex);

	/* Meanwhile the old gates drain into the stock lock beside the new ones. */
	synchronize_rcu();
	ron_config_free(config);
	return size;
}

static const struct proc_ops config_ops = {
	.proc_open = config_open,
	.proc_read = seq_read,
	.proc_write = config_write,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

static int module_event(struct notifier_block *block, unsigned long state, void *mod)
{
	if (state != MODULE_STATE_GOING)
		return NOTIFY_DONE;

	mutex_lock(&config_mutex);
	if (active_config())
		ron_config_forget_module(active_config(), mod);
	mutex_unlock(&config_mutex);
	return NOTIFY_OK;
}

static struct notifier_block module_notifier = { .notifier_call = module_event };

static int create_files(void)
{
	proc_dir = proc_mkdir(KBUILD_MODNAME, NULL);
	if (proc_dir && proc_create("config", 0600, proc_dir, &config_ops) &&
	    proc_create_single("stats", 0444, proc_dir, stats_show) &&
	    proc_create_single("pairs", 0444, proc_dir, pairs_show))
		return 0;

	proc_remove(proc_dir);
	return -ENOMEM;
}

static void stop(void)
{
	unregister_module_notifier(&module_notifier);
	ron_gate_remove();
	ron_config_free(rcu_dereference_protected(ron_active, true));
}

static int __init ron_init(void)
{
	int err = ron_gate_install();

	if (err)
		return err;

	err = register_module_notifier(&module_notifier);
	if (!err)
		err = create_files();
	if (err)
		stop();
	return err;
}

static void __exit ron_exit(void)
{
	proc_remove(proc_dir);
	stop();
}

module_init(ron_init);
module_exit(ron_exit);

MODULE_DESCRIPTION("RON ordering in front of the queued-spinlock slow path");
MODULE_LICENSE("GPL");
