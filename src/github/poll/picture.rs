//! All that is known of GitHub's queue, and how readings and deliveries change it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    ledger::{Changes, Finished, Word},
    reader::{Reader, Reading},
    recent::Recent,
    repository::Repository,
    run::Run,
    topic::{List, Name, Readings, Topic},
};
use crate::{
    config::Scope,
    github::{
        Reporter,
        pages::Pages,
        webhook::{Delivery, Receiver},
        wire,
    },
    model::{Course, GitHubReport, JobStatus, Registration, RunId, Sighting, Wants},
};

/// Past this, deliveries add no run, and leave it to the sweep.
const MAX_RUNS: usize = 20_000;

pub struct Picture<'a> {
    reader: Reader<'a>,
    pub report: Reporter<'a>,
    pub webhook: Option<&'a Receiver>,
    pub registrations: List<Registration>,
    /// Each organization's repositories. None, if we serve one repository.
    pub directories: BTreeMap<Name, List<wire::Entry>>,
    pub repositories: BTreeMap<Name, Repository>,
    pub runs: BTreeMap<RunId, Run>,
    /// The one repository that we serve, as GitHub last described it. It may have been renamed.
    sole: Option<wire::Repository>,
    finished: Finished,
    deliveries: Recent<u64, ()>,
    read_up_to: Option<Instant>,
    /// Whether each run's [`Course`] is wanted.
    pub tells_courses: bool,
}

impl<'a> Picture<'a> {
    pub fn new(
        reader: Reader<'a>,
        sole: Option<wire::Repository>,
        webhook: Option<&'a Receiver>,
        report: Reporter<'a>,
    ) -> Self {
        let (mut repositories, mut directories) = (BTreeMap::new(), BTreeMap::new());
        if let Scope::Repository { .. } = reader.settings.site.scope {
            repositories.insert(Name::default(), Repository::sole(reader.scope.into(), Instant::now()));
        } else {
            directories
                .extend(reader.settings.repositories.owners().map(|owner| (owner.into(), List::default())));
        }
        let (registrations, runs, finished, deliveries) = Default::default();
        Self {
            reader,
            report,
            webhook,
            registrations,
            directories,
            repositories,
            runs,
            sole,
            finished,
            deliveries,
            read_up_to: None,
            tells_courses: false,
        }
    }

    /// Nothing, if the topic has been dropped since.
    pub fn readings(&mut self, topic: &Topic) -> Option<&mut Readings> {
        Some(match topic {
            Topic::Registrations => &mut self.registrations.readings,
            Topic::Directory(owner) => &mut self.directories.get_mut(owner)?.readings,
            Topic::Glance(name) => &mut self.repositories.get_mut(name)?.glances,
            Topic::Runs(name, index) => &mut self.repositories.get_mut(name)?.lists[*index].readings,
            Topic::Jobs(id) => &mut self.runs.get_mut(id)?.jobs.readings,
        })
    }

    pub fn hear(&mut self, Delivery { fingerprint, event }: Delivery, now: Instant) {
        let Some(name) = self.admit(&event.repository, now) else {
            return tracing::debug!(repository = &*event.repository.full_name, "ignored a delivery");
        };
        if self.deliveries.insert(fingerprint, ()).is_some() {
            return;
        }
        let repository = event.repository.clone();
        let word = Word::new(event, self.reader.owner);
        let id = word.sighting.job.run;
        let mut run = match self.runs.remove(&id) {
            Some(run) => run,
            None if self.runs.len() >= MAX_RUNS => return,
            None => Run::delivered(name, wire::Run::delivered(id, repository), now),
        };
        let changes = run.ledger.hear(word, &mut self.finished, now);
        self.publish(&mut run, changes, now);
        self.runs.insert(id, run);
    }

    /// The name under which we serve a delivery's repository, if we do.
    fn admit(&mut self, repository: &wire::Repository, now: Instant) -> Option<Name> {
        let (settings, full_name) = (self.reader.settings, &repository.full_name);
        let is_included = settings.repositories.include(full_name);
        if let Scope::Repository { .. } = settings.site.scope {
            let is_renamed = |sole: &wire::Repository| sole.id.is_some() && sole.id == repository.id;
            return (is_included || self.sole.as_ref().is_some_and(is_renamed)).then(Name::default);
        }
        let name: Name = full_name.to_lowercase().into();
        let (owner, _) = name.split_once('/').filter(|_| is_included)?;
        // The REST API cannot list an enterprise's organizations.
        self.directories.entry(owner.into()).or_default();
        self.repository(full_name, now).stir(now);
        Some(name)
    }

    fn repository(&mut self, full_name: &str, found: Instant) -> &mut Repository {
        let entry = self.repositories.entry(full_name.to_lowercase().into());
        entry.or_insert_with(|| Repository::new(format!("/repos/{full_name}"), found))
    }

    pub fn absorb(&mut self, reading: Reading, begun: Instant, now: Instant) {
        match reading {
            Reading::Registrations(pages) => {
                (self.report)(GitHubReport::Registrations { begun, all: pages.items().cloned().collect() });
                self.registrations.pages = pages;
            }
            Reading::Directory(owner, pages) => self.note_directory(owner, pages, now),
            Reading::Glance(name, glance) => {
                if let Some(repository) = self.repositories.get_mut(&name) {
                    repository.note_glance(glance, now);
                }
            }
            Reading::Runs(name, index, pages) => self.note_runs(&name, index, pages, now),
            Reading::Jobs { run, pages, is_over } => self.note_jobs(run, pages, is_over, begun, now),
        }
    }

    fn note_directory(&mut self, owner: Name, pages: Pages<wire::Entry>, now: Instant) {
        let mut entries: Vec<_> = pages.items().collect();
        entries.sort_by_key(|entry| Reverse(entry.pushed_at));
        for (place, entry) in (0..).zip(&entries) {
            // The first visits go in this order, the likeliest to have work first.
            self.repository(&entry.full_name, now + Duration::from_micros(place))
                .note_push(entry.pushed_at, now);
        }
        let listed = entries.iter().map(|entry| entry.full_name.to_lowercase().into());
        let kept: HashSet<Name> =
            listed.chain(self.runs.values().map(|run| run.repository.clone())).collect();
        self.repositories.retain(|name, repository| {
            name.split('/').next() != Some(&owner) || kept.contains(name) || repository.is_active(now)
        });
        self.directories.entry(owner).or_default().pages = pages;
    }

    pub fn note_runs(&mut self, name: &Name, index: usize, pages: Pages<wire::Run>, now: Instant) {
        let Some(repository) = self.repositories.get_mut(name) else { return };
        for summary in pages.items() {
            let run = self.runs.entry(summary.id).or_insert_with(|| {
                repository.stir(now);
                Run::listed(name.clone(), summary.clone(), now)
            });
            if run.summary != *summary && run.summary.updated_at <= summary.updated_at {
                (run.repository, run.summary, run.touched) = (name.clone(), summary.clone(), now);
            }
            if repository.is_sole {
                self.sole = Some(summary.repository.clone());
            }
        }
        repository.lists[index].pages = pages;
        let listed: HashSet<RunId> =
            repository.lists.iter().flat_map(|list| list.pages.items()).map(|run| run.id).collect();
        for (id, run) in self.runs.iter_mut().filter(|(_, run)| run.repository == *name) {
            if run.is_listed != listed.contains(id) {
                (run.is_listed, run.touched) = (!run.is_listed, now);
            }
        }
    }

    fn note_jobs(&mut self, id: RunId, pages: Pages<Sighting>, is_over: bool, begun: Instant, now: Instant) {
        let Some(mut run) = self.runs.remove(&id) else { return };
        let sightings =
            pages.items().filter(|sighting| !is_over || sighting.job.status == JobStatus::Completed);
        let changes = run.ledger.read(sightings, begun, &mut self.finished, now);
        if let Some(webhook) = self.webhook {
            changes.arrivals.iter().for_each(|&created| webhook.note_polled(created));
        }
        run.jobs.pages = pages;
        self.publish(&mut run, changes, now);
        if !(run.ledger.is_empty() && (is_over || run.is_read_since_unlisted())) {
            self.runs.insert(id, run);
        }
    }

    fn publish(&mut self, run: &mut Run, changes: Changes, now: Instant) {
        run.note(&changes, now);
        if let Some(repository) = self.repositories.get_mut(&run.repository)
            && (run.is_at_work() || !changes.jobs.is_empty())
        {
            repository.stir(now);
        }
        let Changes { jobs, gone, .. } = changes;
        // First, so that no plan has a job both as queued and as expected.
        if self.tells_courses && !(jobs.is_empty() && gone.is_empty()) {
            let origin = run.summary.status.is_some().then(|| run.summary.origin());
            let course = Course { run: run.summary.id, origin, jobs: jobs.clone(), gone: gone.clone() };
            (self.report)(GitHubReport::Course(course));
        }
        if !jobs.is_empty() {
            (self.report)(GitHubReport::Jobs(jobs.into_iter().map(|sighting| sighting.job).collect()));
        }
        if !gone.is_empty() {
            (self.report)(GitHubReport::JobsGone(gone));
        }
    }

    /// Tells the planner when the stalest reading began that the picture of the queue rests on.
    pub fn publish_freshness(&mut self, wants: &Wants, now: Instant) {
        if self.directories.values().any(|directory| directory.readings.is_untried()) {
            return;
        }
        let lists = self.repositories.values().flat_map(|repository| repository.knowledge(now)).min();
        let runs =
            self.runs.values().filter(|run| run.bears_on_queue(wants, now)).map(|run| run.jobs.readings.read);
        // With no repository active, only the registrations show that GitHub answers at all.
        let oldest = runs.fold(lists.unwrap_or(self.registrations.readings.read), Option::min);
        if let Some(instant) = oldest.filter(|_| self.read_up_to < oldest) {
            self.read_up_to = oldest;
            (self.report)(GitHubReport::JobsReadUpTo(instant));
        }
    }
}
