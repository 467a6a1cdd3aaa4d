// SPDX-License-Identifier: GPL-2.0-only
/*
 * locktune_locks: puts RON, CST or TCLocks in front of chosen kernel locks.
 *
 * The module does nothing until a configuration is written to it. Its files
 * are in procfs because debugfs is closed under lockdown, a sysfs attribute is
 * too small for a large ring, and an open device would block unloading.
 */
#include <linux/capability.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "hooks.h"
#include "torture.h"
#include "watchdog.h"

static struct proc_dir_entry *proc_dir;

static void show_text(struct seq_file *file, const struct lt_config *config)
{
	seq_puts(file, config->text);
}

static int config_show(struct seq_file *file, void *unused)
{
	lt_show(file, show_text);
	return 0;
}

static int stats_show(struct seq_file *file, void *unused)
{
	lt_show(file, lt_show_locks);
	lt_show_hooks_and_draining(file);
	return 0;
}

static int pairs_show(struct seq_file *file, void *unused)
{
	lt_show(file, lt_show_pairs);
	return 0;
}

static int config_open(struct inode *inode, struct file *file)
{
	/* The text holds kernel addresses. */
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	return single_open(file, config_show, NULL);
}

/*
 * Each write to the config file is one of:
 *
 *   a whole configuration  replaces the active one, or fails and changes nothing
 *   off                    returns every lock to stock
 *   lease SECONDS          does so after that time; 0 cancels the lease
 */
static int run_command(const char *text)
{
	size_t lease = str_has_prefix(text, "lease ");
	struct lt_config *config;

	if (lease)
		return lt_set_lease(text + lease);
	config = sysfs_streq(text, "off") ? NULL : lt_config_parse(text);
	return IS_ERR(config) ? PTR_ERR(config) : lt_activate(config);
}

static ssize_t config_write(struct file *file, const char __user *buffer, size_t size,
			    loff_t *offset)
{
	char *text;
	int err;

	if (size > LT_MAX_CONFIG_BYTES)
		return -E2BIG;
	text = memdup_user_nul(buffer, size);
	if (IS_ERR(text))
		return PTR_ERR(text);
	err = strlen(text) == size ? run_command(text) : -EINVAL;
	kfree(text);
	return err ?: (ssize_t)size;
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

	lt_forget_module(mod);
	return NOTIFY_OK;
}

static struct notifier_block module_notifier = { .notifier_call = module_event };

static void stop(void)
{
	proc_remove(proc_dir);
	unregister_module_notifier(&module_notifier);
	lt_deactivate();
}

static int __init locks_init(void)
{
	int err = register_module_notifier(&module_notifier);

	if (err)
		return err;

	lt_hooks_init();
	lt_find_tracepoints();
	proc_dir = proc_mkdir(KBUILD_MODNAME, NULL);
	if (proc_dir && proc_create("config", 0600, proc_dir, &config_ops) &&
	    proc_create("torture", 0600, proc_dir, &lt_torture_ops) &&
	    proc_create_single("stats", 0444, proc_dir, stats_show) &&
	    proc_create_single("pairs", 0444, proc_dir, pairs_show))
		return 0;

	stop();
	return -ENOMEM;
}

static void __exit locks_exit(void)
{
	stop();
}

module_init(locks_init);
module_exit(locks_exit);

MODULE_DESCRIPTION("RON, CST and TCLocks in front of the kernel's own locks");
MODULE_LICENSE("GPL");
