/* SPDX-License-Identifier: MIT */
#include "selectors.h"

#include <string.h>

#define SCOPES_MARK '~'
#define CONSTRUCTOR_MARK '!'
#define DIGITS "0123456789"

static bool is_digit(char letter)
{
	return letter >= '0' && letter <= '9';
}

/* Whether a symbol, which ends at @end, has the scopes that end at SCOPES_MARK. */
static bool has_scopes(const char *symbol, const char *end, const char *scopes)
{
	size_t length = strchrnul(scopes, SCOPES_MARK) - scopes, prefix = strspn(scopes, DIGITS);

	if (strncmp(symbol, "_Z", 2))
		return (size_t)(end - symbol) == length - prefix && !memcmp(symbol, scopes + prefix, end - symbol);

	bool is_nested = symbol[2] == 'N', is_constructor = length && scopes[length - 1] == CONSTRUCTOR_MARK;

	symbol += 2 + strspn(symbol + 2, "NK");
	for (size_t i = 0; i < length - is_constructor; i++, symbol++) {
		/* An L marks a name that is local to its file. */
		symbol += *symbol == 'L' && is_digit(scopes[i]);
		if (symbol >= end || *symbol != scopes[i])
			return false;
	}
	if (is_constructor)
		return *symbol == 'C';
	return !is_nested || !(is_digit(*symbol) || *symbol == 'C' || *symbol == 'L');
}

const char *after_selector(const char *selector, const char *name)
{
	while (*selector) {
		const char *closing = *selector == SCOPES_MARK ? strchr(selector + 1, SCOPES_MARK) : NULL;

		if (closing && *name != SCOPES_MARK) {
			const char *end = name + strcspn(name, "+ ");

			if (!has_scopes(name, end, selector + 1))
				return NULL;
			selector = closing + 1;
			name = end;
		} else if (*selector++ != *name++) {
			return NULL;
		}
	}
	return !*name || !strncmp(name, "+0x", 3) || !strncmp(name, FROM, strlen(FROM)) ? name : NULL;
}

#define for_each_rule(rule) \
	for (const struct rule *rule = segment->rules; \
	     rule < segment->rules + at_most(load(segment->settings.rule_count), MAX_RULES); rule++)

const struct rule *rule_for(const char *name)
{
	const struct rule *best = NULL;
	const char *furthest = name;

	for_each_rule(rule) {
		const char *end = after_selector(rule->selector, name);

		if (end && end > furthest) {
			furthest = end;
			best = rule;
		}
	}
	return best;
}

bool rules_name_callers(void)
{
	for_each_rule(rule)
		if (strstr(rule->selector, FROM))
			return true;
	return false;
}
