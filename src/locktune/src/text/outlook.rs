// SPDX-License-Identifier: MIT
//! Formats what a plan would change and why, and what the user can do next.

use locktune_core::lock::Scope;
use locktune_core::plan::Plan;
use locktune_core::planner::advice;
use locktune_core::policy::Policy;
use locktune_core::profile::Profile;

use super::findings::paragraph;

const FINDINGS_SHOWN: usize = 3;

/// Returns the name and the reason of each change that `apply` would make to the kernel.
fn changes(plan: &Plan) -> Vec<(String, Option<&String>)> {
    let tuned =
        plan.locks.iter().filter(|it| it.scope == Scope::Kernel && it.policy != Policy::Stock);
    let locks =
        tuned.map(|it| (format!("{} for {}", it.policy.descriptor().title, it.name), &it.reason));
    let programs = plan.bypass.iter().map(|it| (format!("Userspace Bypass for {it}"), &it.reason));
    let abis = plan.abis.iter().filter(|abis| abis.enabled).map(|it| ("ABIS".into(), &it.reason));
    locks.chain(programs).chain(abis).map(|(what, why)| (what, why.as_ref())).collect()
}

/// Lists the kernel's changes with their reasons, and then the plan's summary.
pub fn reasons(plan: &Plan) -> String {
    let each = |(what, why): (String, Option<&String>)| {
        paragraph("  - ", &format!("{what}: {}", why.map_or("no reason is given", |why| why)))
    };
    let summary = plan.summary.iter().map(|summary| paragraph("", summary));
    changes(plan).into_iter().map(each).chain(summary).collect()
}

/// Says why the plan leaves the kernel alone, what would change that, and what else there is to do.
pub fn alternatives(profile: &Profile, plan: &Plan) -> String {
    let mut sentences = advice::what_would_help(profile, plan);
    sentences.extend(for_programs(profile, plan).map(String::from));
    sentences.iter().map(|sentence| paragraph("  ", sentence)).collect()
}

fn for_programs(profile: &Profile, plan: &Plan) -> Option<&'static str> {
    if plan.tunes(Scope::User) {
        return Some(
            "The program's own locks would gain: run locktune plan -o plan.toml, and then \
             locktune run --plan plan.toml -- COMMAND.",
        );
    }
    profile.findings.iter().flatten().any(|finding| finding.scope == Scope::User).then_some(
        "To try policies on a program's pthread locks, see locktune tune --help; it takes a \
         COMMAND, or a service's --unit.",
    )
}

/// Formats the last lines of `probe`: the findings in brief, and the next command. `apply` is that
/// command as the user would type it.
pub fn in_short(profile: &Profile, plan: &Plan, apply: &str) -> String {
    let mut text = String::from("In short\n");
    for finding in profile.findings.iter().flatten().take(FINDINGS_SHOWN) {
        text += &paragraph("  ", &finding.summary);
    }
    if !plan.changes_kernel() {
        return text
            + "  Nothing in the kernel is worth changing.\n"
            + &alternatives(profile, plan);
    }
    let names = Vec::from_iter(changes(plan).into_iter().map(|(what, _)| what));
    let when = if profile.is_exercise() { "Once contended, the model" } else { "The model" };
    text += &paragraph("  ", &format!("{when} expects a gain from {}.", names.join(", ")));
    text.extend(for_programs(profile, plan).map(|sentence| paragraph("  ", sentence)));
    text + &paragraph("  Next: ", apply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_has_its_reason_and_leads_to_apply() {
        let plan = Plan::parse(
            "schema_version = 1\nsummary = 'All modelled.'\nabis.enabled = true\n\
             bypass = [{ exe = '/a', reason = \"busy\\u001b\" }]\n\
             lock = [{ name = 'k', policy = 'ron', reason = 'hot' }, { name = 'idle' }]",
        )
        .unwrap();
        insta::assert_snapshot!(reasons(&plan) + &in_short(&Profile::default(), &plan, "locktune apply"), @r"
          - RON for k: hot
          - Userspace Bypass for /a: busy\u{1b}
          - ABIS: no reason is given
        All modelled.
        In short
          The model expects a gain from RON for k, Userspace Bypass for /a, ABIS.
          Next: locktune apply
        ");
    }
}
