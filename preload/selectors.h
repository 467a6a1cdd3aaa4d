/* SPDX-License-Identifier: MIT */
/*
 * A rule's selector is a class's name, or the start of one, as the program's files spell it.
 * The locktune command, which demangles those names, cannot know how a name that a user typed
 * is mangled. So in a selector, `~5Cache3get~` stands for any symbol that has these scopes, and
 * `~4lock~` also for the plain symbol `lock`. `~5Cache!~` stands for the constructors.
 */
#ifndef SELECTORS_H
#define SELECTORS_H

#include "shared.h"

/* What comes between a site's name and that of its outer call. */
#define FROM " from "

/* Returns where in @name the part ends that @selector stands for, or NULL if it does not fit. */
const char *after_selector(const char *selector, const char *name);

/* Returns the rule that selects the longest part of @name, or NULL. */
const struct rule *rule_for(const char *name);

/* Whether a rule selects locks by a site's outer call. */
bool rules_name_callers(void);

#endif
