//! Finds one heavy statement, or one phase of many, that takes most of the backends' work.

use super::{
    sequential_scans,
    shared::{EXPLAIN, SERVER, SHORT_REQUEST_NS, caused_by, has_short_requests, work},
};
use crate::{
    explain::{Facts, Found, Level, Need, Phase, Rule, Time, facts::reaches},
    model::collector,
    postgres::phases::*,
    words::{duration, whole_percent},
};

pub const RULE: Rule = Rule {
    id: "pg-dominant-query",
    title: "One query dominates",
    level: Level::Location,
    is_fault: false,
    needs: &[SERVER, Need::collector(collector::TIME)],
    settings: &[],
    explained_by: &[],
    check,
};

/// A phase dominates from this percentage of the work. No phase of short, indexed statements comes near it.
const DOMINANT_PERCENT: u64 = 45;

/// The phases that no plan shows.
const WITHOUT_PLAN: [&Phase; 10] = [
    &ON_COMMIT,
    &DDL,
    &DROPPING_BUFFERS,
    &VACUUMING,
    &ANALYZING,
    &BUILDING_INDEX,
    &CONNECTING,
    &AUTHENTICATING,
    &LOGGING,
    &NOTIFYING,
];

/// Says who spends some of the backends' work, how, and how long each call takes.
pub fn evidence(facts: &Facts, time: &Time) -> String {
    let calls = time.usual(|piece| piece.statement).and_then(|statement| {
        let (calls, own) = (
            facts.calls(statement)?,
            work(&facts.time()).only(|piece| piece.statement == Some(statement)),
        );
        Some(format!(
            " It runs {} times a second, with {} of work each.",
            facts.rate(calls),
            duration(own.ns() / calls)
        ))
    });
    let whose = match time.usual(|piece| piece.statement) {
        Some(statement) => facts.statement_at_length(statement),
        None => facts.who(time),
    };
    format!(
        "{} of the backends' time on a CPU or in data I/O is in {whose}{}. Its time is in {}.{}",
        whole_percent(time.ns(), work(&facts.time()).ns()),
        facts.details(time),
        facts.breakdown(time),
        calls.unwrap_or_default()
    )
}

fn check(facts: &Facts) -> Option<Found> {
    let work = work(&facts.time());
    let dominant = |time: &Time| {
        time.stack(DOMINANT_PERCENT).phases.into_iter().find(|phase| !phase.advice.is_empty())
    };
    // Many short requests can hide a heavy one from the average.
    let is_heavy = |statement, own: &Time| match facts.calls(statement) {
        Some(calls) => own.ns() / calls >= SHORT_REQUEST_NS,
        None => !has_short_requests(&facts.threads),
    };
    let heavy =
        work.top(|piece| piece.statement).filter(|(_, time)| reaches(time.ns(), 40, work.ns()));
    let (subject, own, time) = match (heavy, dominant(&work)) {
        (Some((statement, own)), _) if dominant(&own).is_some() || is_heavy(statement, &own) => {
            // `lock-contention` has the waits behind it, since their cure is another.
            (
                "One query",
                own,
                caused_by(facts, &[Some(statement)])
                    .only(|piece| piece.chain().is_none() || piece.is_queued()),
            )
        }
        (_, Some(phase)) => {
            let own = work.only(|piece| piece.is_in_phase(phase));
            ("One kind of work", own.clone(), own)
        }
        _ => return None,
    };
    let found = Found::claiming(facts, &time);
    if !reaches(found.cost_ns, 25, facts.busy_ns) {
        return None;
    }
    let main = facts.main_phase(&own);
    let advice = match own.stack(50).user_story() {
        Some(_) => {
            "If the frames above are a function that the statement calls for each row, call it once, or store its result. Otherwise look in the plan for wrong row estimates."
        }
        None => {
            "Look in the statement's plan for wrong row estimates, and for nodes that handle many more rows than they return."
        }
    };
    let evidence = evidence(facts, &own);
    let is_told = (sequential_scans::RULE.check)(facts)
        .is_some_and(|scans| scans.evidence.starts_with(&evidence));
    (!is_told).then(|| Found {
        title: main.map(|phase| format!("{subject} dominates, {}", phase.title)),
        verdict: format!("{subject} dominates: {}.", facts.place(&own)),
        evidence,
        advice: facts.phase_advice(&own).unwrap_or_else(|| advice.to_owned()),
        commands: vec![if main.is_some_and(|it| WITHOUT_PLAN.contains(&it)) {
            facts.flame_command(&own)
        } else {
            EXPLAIN.to_owned()
        }],
        ..found
    })
}
