//! Incidents: what `watch` does when a trigger fires.
//!
//! Every incident is logged and marked in the history. If the cooldown allows, it also gets a full capture (a
//! longer trace), which is saved in a file of its own with the thread samples of the minute before it.

use std::{
    mem,
    time::{Duration, Instant, SystemTime},
};

use super::{
    history::{Kind, Writer},
    metrics::{
        definitions::{INCIDENTS, TRIGGERS},
        labels,
    },
    published::Published,
    recent::Recent,
    trigger::{self, Cause, Triggers},
};
use crate::{
    machine::load::Load,
    model::{
        Mark, MarkKind, Profile, Stacks,
        samples::{MAX_PERIODS, Samples},
    },
    registry,
    view::findings,
    words,
};

/// How many sums of thread samples an incident's file keeps of the minute before its capture.
const MAX_LEAD_IN_ENTRIES: usize = 10_000;

/// The triggers that fired in one second.
pub struct Incident {
    /// The moment, with every symptom and culprit.
    pub mark: Mark,
    /// The symptoms alone. Unlike a mark, a caveat is kept by `--redact`, so it gets words that name nobody.
    pub symptoms: String,
    pub needs_capture: bool,
}

pub struct Incidents<'a> {
    triggers: Triggers,
    /// The least time between the full captures that incidents trigger, or `None` if the triggers are off.
    cooldown: Option<Duration>,
    last_started_at: Option<Instant>,
    /// The thread samples from before the full capture in progress.
    lead_in: Samples,
    /// The marks of the incident that started the full capture in progress, and of any since.
    marks: Vec<Mark>,
    history: &'a Writer,
    published: &'a Published,
}

impl<'a> Incidents<'a> {
    pub fn new(cooldown: Option<Duration>, history: &'a Writer, published: &'a Published) -> Self {
        if cooldown.is_some() {
            trigger::warn_of_unavailable();
        }
        let (triggers, lead_in, marks) = <_>::default();
        let this =
            Self { triggers, cooldown, last_started_at: None, lead_in, marks, history, published };
        trigger::ids().for_each(|trigger| this.count(trigger, 0.0));
        this
    }

    pub fn cooldown(&self) -> Duration {
        self.cooldown.unwrap_or_default()
    }

    fn count(&self, trigger: &str, firings: f64) {
        let registry = &mut self.published.state().metrics.registry;
        registry.add(TRIGGERS, labels(&[("trigger", trigger)]), firings);
    }

    /// Gives the triggers one second's readings. If any fires, logs the incident and returns it.
    pub fn observe(
        &mut self,
        increase: &Load,
        elapsed: Duration,
        recent: &Recent,
        is_capturing: bool,
    ) -> Option<Incident> {
        let cooldown = self.cooldown?;
        let mut causes = self.triggers.observe(increase, elapsed, recent);
        causes.iter().filter(|it| !it.is_repeat).for_each(|it| self.count(it.trigger, 1.0));
        let wait = self.last_started_at.map(|then| cooldown.saturating_sub(then.elapsed()));
        let needs_capture = !is_capturing && wait.is_none_or(|wait| wait.is_zero());
        // A jump that outlasts the cooldown still gets a capture.
        causes.retain(|cause| needs_capture || !cause.is_repeat);
        if causes.is_empty() {
            return None;
        }
        let join = |part: fn(&Cause) -> String| {
            words::inert(&Vec::from_iter(causes.iter().map(part)).join(", and "))
        };
        let (text, symptoms) = (join(Cause::in_full), join(|cause| cause.symptom.clone()));
        if needs_capture {
            log::info!("Taking a full capture, because {text}");
        } else if is_capturing {
            log::info!("Incident during the full capture: {text}");
        } else {
            let wait = words::age(wait.unwrap_or_default().as_nanos() as u64);
            log::info!(
                "Incident with no full capture, as the cooldown lasts another {wait}: {text}"
            );
        }
        let mark =
            Mark { unix_ns: words::unix_ns(SystemTime::now()), kind: MarkKind::Incident, text };
        self.marks.extend(is_capturing.then(|| mark.clone()));
        Some(Incident { mark, symptoms, needs_capture })
    }

    /// Records that an incident's capture starts now, which delays the next one, and returns that time.
    pub fn begin_capture(&mut self, mark: Mark, recent: &Recent) -> Instant {
        (self.marks, self.lead_in) = (vec![mark], recent.samples().clone());
        *self.last_started_at.insert(Instant::now())
    }

    /// Saves an incident's capture to its own file, and logs the problems diagnosed in it. Then
    /// prepares the capture to be added to the regular recording in progress: it gets a note that
    /// says so, and loses its stacks, thread samples and marks, which that recording already has.
    pub fn save(&mut self, capture: &mut Profile, symptoms: &str) {
        let (mut lead_in, notes) = (mem::take(&mut self.lead_in), capture.context.notes.len());
        self.marks.drain(..).for_each(|mark| capture.mark(mark));
        capture.context.notes.push(format!("taken because {symptoms}"));
        // A log has other readers than the history, so it never gets the text of a query.
        let keeps_texts = mem::take(&mut capture.samples.keeps_texts);
        let lines = findings::log_lines(registry::analyse(capture));
        capture.samples.keeps_texts = keeps_texts;
        if let Some(first) = lead_in.periods.first() {
            capture.context.notes.push(format!(
                "the thread samples begin {} before the capture; the findings and all that was traced cover only the capture",
                words::age(words::unix_ns(capture.started_at).saturating_sub(first.start_unix_ns))
            ));
            lead_in.shrink_to(MAX_LEAD_IN_ENTRIES, MAX_PERIODS);
            lead_in.forget_unused_names();
            lead_in.add(&capture.samples);
            capture.samples = lead_in;
        }
        let path = self.history.save(capture, Kind::Incident);
        log::info!(
            "Saved {} of full capture as {}",
            words::duration(capture.duration_ns),
            path.display()
        );
        lines.iter().for_each(|line| log::info!("{line}"));
        capture.context.notes.truncate(notes);
        let note =
            "full captures, which are also saved as incident-*, weigh heavily among these windows";
        capture.context.notes.push(note.to_owned());
        (capture.stacks, capture.samples) = (Stacks::default(), Samples::default());
        capture.marks.clear();
        self.published.state().metrics.registry.add(INCIDENTS, Vec::new(), 1.0);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{
        model::file,
        query::samples::scenes::{SECOND, START, hot_row, profile},
        watch::history::{Limits, Reserve},
    };

    #[test]
    fn only_an_incidents_own_file_gets_its_samples_and_the_minute_before_so_the_history_counts_them_once()
     {
        let folder = tempfile::tempdir().unwrap();
        let (age, reserve) = (Duration::MAX, Reserve::Bytes(0));
        let limits = Limits { age, keeps_existing: false, bytes: 1 << 30, reserve };
        let (history, published) =
            (Writer::start(folder.path(), limits).unwrap(), Published::new(<_>::default()));
        let (mut capture, mut recent) = (profile((0..102).map(hot_row)), Recent::default());
        for period in capture.samples.periods.drain(..100) {
            recent.add(&Samples { periods: vec![period], ..Samples::default() });
        }
        let unix_ns = START + 100 * SECOND;
        (capture.started_at, capture.duration_ns) = (words::moment(unix_ns), 2 * SECOND);
        let mut incidents = Incidents::new(None, &history, &published);
        incidents.begin_capture(
            Mark { unix_ns, kind: MarkKind::Incident, text: "a test".into() },
            &recent,
        );
        incidents.save(&mut capture, "a test asked");
        history.finish().unwrap();
        let mut paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.extension().is_some_and(|it| it == "kprof")).unwrap();
        let saved = file::load(fs::File::open(path).unwrap(), registry::catalog()).unwrap();
        let mut sum = saved.clone();
        sum.add(&saved);
        let seconds = |profile: &Profile| profile.samples.covered_ns() / SECOND;
        assert_eq!([&saved, &saved.without_lead_in(), &sum, &capture].map(seconds), [62, 2, 4, 0]);
        assert_eq!([&saved, &capture].map(|it| it.marks.len()), [1, 0]);
    }
}
