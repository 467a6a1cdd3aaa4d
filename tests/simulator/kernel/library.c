// SPDX-License-Identifier: GPL-2.0-only
/* The string functions with which the module reads its configuration. */

int kstrtoul(const char *text, unsigned int base, unsigned long *number)
{
	char *end;

	*number = strtoul(text, &end, base);
	return end == text || *end ? -EINVAL : 0;
}

int kstrtouint(const char *text, unsigned int base, unsigned int *number)
{
	unsigned long wide;
	int error = kstrtoul(text, base, &wide);

	*number = wide;
	return error;
}

int match_string(const char *const *names, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(names[i], name))
			return i;
	return -EINVAL;
}
