// SPDX-License-Identifier: GPL-2.0

//! The test itself, from top to bottom.

use super::{
    counters::{Op, Xprt, READS, WRITES},
    data::{Access, TestFile},
    load::{self, Load},
    mount::Mount,
    names,
    pattern::Pattern,
    plan::{self, Extent, Sweep, Thresholds},
    problem::{failed, Cause, Result},
    record::{Run, Shared, Snapshot, Stage},
    scratch::Scratch,
    transport::{self, Breaker},
};
use crate::{cli::Trial, connections::Row, machine, table};
use std::{
    sync::mpsc::Sender,
    time::{Duration, Instant},
};

const PARALLEL_ROUNDS: usize = 2;
/// How long I/O may succeed before we conclude that a broken connection will not come back.
const RECONNECT_TIME: Duration = Duration::from_secs(10);

struct Test<'a> {
    mount: &'a Mount,
    scratch: &'a Scratch,
    shared: &'a Shared,
    announce: &'a Sender<&'static str>,
}

fn thresholds(mount: &Mount, rows: &[Row]) -> Result<Thresholds> {
    let negotiated = |row: &Row| ["inline_send", "inline_receive"].map(|key| row.number(key));
    let settings = ["rdma_max_inline_write", "rdma_max_inline_read"].map(machine::sysctl);
    Ok(Thresholds {
        page: rustix::param::page_size(),
        rsize: mount.size("rsize")?,
        wsize: mount.size("wsize")?,
        inline: match rows {
            [] => plan::likely_inline(settings.into_iter().flatten()),
            _ => rows
                .iter()
                .flat_map(negotiated)
                .flatten()
                .map(|size| size as usize)
                .collect(),
        },
        region: None,
    })
}

fn file_size(extents: &[Extent]) -> usize {
    extents.last().map_or(0, |last| last.end())
}

impl Test<'_> {
    /// Runs one stage, whose result is a summary.
    fn stage(&self, name: &'static str, work: impl FnOnce() -> Result<String>) -> Result<()> {
        let progress = &self.shared.progress;
        progress.step()?;
        let _ = self.announce.send(name);
        let (before, (written, verified)) = (self.mount.counters()?, progress.bytes());
        let summary = work()?;
        let stage = Stage {
            name,
            summary,
            written: progress.bytes().0 - written,
            verified: progress.bytes().1 - verified,
            moved: self.mount.counters()?.since(&before),
        };
        self.shared.update(|run| run.stages.push(stage));
        Ok(())
    }

    fn prepare(&self) -> Result<Thresholds> {
        let ask = || {
            rustix::fs::fstatvfs(&self.scratch.fd)
                .map_err(|error| failed("ask for the free space", error))
        };
        // An idle mount closes its connections, and opening those again is no fault. The transports
        // take turns, and each of these is a call.
        for _ in 0..2 * self.mount.counters()?.transports() {
            ask()?;
            self.shared.progress.step()?;
        }
        let space = ask()?;
        let before = Snapshot {
            counters: self.mount.counters()?,
            rows: transport::rows(self.mount),
        };
        let thresholds = thresholds(self.mount, &before.rows)?;
        // The region is not measured yet, so allow for the largest.
        let largest = Thresholds {
            region: Some(thresholds.rsize.max(thresholds.page) - 3),
            ..thresholds.clone()
        };
        let needed = 2 * file_size(&largest.extents(Sweep::Fine))
            + thresholds.rsize
            + 2 * load::THREADS * load::LENGTH;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        // Some servers give no figures at all.
        if space.f_blocks > 0 && free < needed as u64 {
            return Err(Cause::NoSpace.because(format!(
                "the test needs up to {}, and {} has {} free",
                table::bytes(needed as f64),
                self.mount.point(),
                table::bytes(free as f64)
            )));
        }
        self.shared.record().run = Some(Run {
            mount: self.mount.clone(),
            thresholds: thresholds.clone(),
            before,
            ..Run::default()
        });
        Ok(thresholds)
    }

    /// The size of a region depends on the adapter and on a setting, and no file shows it. So this
    /// looks for the longest READ that takes a single segment.
    fn measure_region(&self, thresholds: &mut Thresholds) -> Result<String> {
        let (page, pattern) = (thresholds.page, Pattern::random());
        let first = |pages| Extent {
            offset: 0,
            length: pages * page,
            skew: 0,
        };
        let most = (thresholds.rsize / page).max(1);
        let mut file = TestFile::create(
            self.scratch,
            "region",
            Access::Direct,
            &self.shared.progress,
        )?;
        file.write(pattern, first(most))?;
        let (mut fits, mut splits, mut pages) = (0, most + 1, most);
        while pages > fits {
            let before = self.mount.counters()?;
            file.verify(pattern, first(pages))?;
            let moved = self.mount.counters()?.since(&before);
            if moved.total(Xprt::Sends) != 1 {
                // The setting is the next best thing.
                let setting =
                    machine::sysctl("rdma_region_pages").filter(|&pages| pages > 0 && pages < most);
                thresholds.region = setting.map(|pages| pages * page);
                return Ok(
                    "not measured, because a READ was not the connection's only call".into(),
                );
            }
            match moved.total(Xprt::WriteSegments) {
                0 | 1 => fits = pages,
                _ => splits = pages,
            }
            pages = (fits + splits) / 2;
        }
        thresholds.region = (1..most).contains(&fits).then_some(fits * page);
        Ok(match thresholds.region {
            Some(size) => format!("one memory region holds {size} bytes"),
            None => "one memory region holds the largest READ".into(),
        })
    }

    fn write_and_read(
        &self,
        access: Access,
        pattern: Pattern,
        extents: &[Extent],
    ) -> Result<String> {
        let mut file =
            TestFile::create(self.scratch, access.name(), access, &self.shared.progress)?;
        for &extent in extents {
            file.write(pattern, extent)?;
            file.verify(pattern, extent)?;
        }
        Ok(format!(
            "{} writes and reads of 1 to {} bytes, {} of them unaligned",
            extents.len(),
            extents
                .iter()
                .map(|extent| extent.length)
                .max()
                .unwrap_or(0),
            extents.iter().filter(|extent| extent.skew > 0).count()
        ))
    }

    fn names(&self) -> Result<String> {
        let (progress, before) = (&self.shared.progress, self.mount.counters()?);
        let links = names::links(self.scratch, progress)?;
        let names = names::listing(self.scratch, progress)?;
        let fetched = self
            .mount
            .counters()?
            .since(&before)
            .of(&["READLINK"], Op::Calls)
            .min(links);
        Ok(format!("{links} symbolic links, {fetched} of them read from the server; a listing of {names} long names"))
    }

    fn parallel(&self) -> Result<String> {
        Load::run("parallel", self.scratch, &self.shared.progress, |load| {
            load.wait_for_rounds(PARALLEL_ROUNDS);
            Ok(format!(
                "{} threads writing and reading at once",
                load::THREADS
            ))
        })
    }

    fn break_connections(&self, breaker: &Breaker) -> Result<String> {
        Load::run("break", self.scratch, &self.shared.progress, |load| {
            load.wait_for_rounds(1);
            if load.is_over() {
                // The thread that failed has the result.
                return Ok(String::new());
            }
            let (before, count) = (self.mount.counters()?, breaker.connections());
            self.shared.update(|run| run.broken = count);
            breaker.disconnect()?;
            let mut deadline = None;
            loop {
                // The second round begins after the break.
                load.wait_for_rounds(2);
                let moved = self.mount.counters()?.since(&before);
                let back = moved
                    .each(Xprt::Connects)
                    .filter(|&connects| connects > 0)
                    .count() as u64;
                if back >= count {
                    let calls = |field| moved.of(READS, field) + moved.of(WRITES, field);
                    let again = calls(Op::Transmissions).saturating_sub(calls(Op::Calls));
                    return Ok(format!(
                        "{back} of {count} connections came back; calls sent again: {again}"
                    ));
                }
                if load.is_over()
                    || Instant::now() > *deadline.get_or_insert(Instant::now() + RECONNECT_TIME)
                {
                    return Err(Cause::NoReconnect.because(format!(
                        "I/O went on after the break, but only {back} of {count} connections were made again"
                    )));
                }
            }
        })
    }

    fn run(&self, breaker: Option<&Breaker>) -> Result<()> {
        let progress = &self.shared.progress;
        let mut thresholds = self.prepare()?;
        self.stage("region", || self.measure_region(&mut thresholds))?;
        self.shared
            .update(|run| run.thresholds = thresholds.clone());

        // The transport cannot tell the two apart, so one fine sweep is enough.
        let files = [
            (Access::Buffered, Access::Direct, Sweep::Coarse),
            (Access::Direct, Access::Buffered, Sweep::Fine),
        ]
        .map(|(access, other, sweep)| {
            (access, other, Pattern::random(), thresholds.extents(sweep))
        });
        let sizes: usize = files.iter().map(|(.., extents)| file_size(extents)).sum();
        progress.expect_more(3 * sizes + 2 * load::THREADS * load::LENGTH * PARALLEL_ROUNDS);
        for (access, _, pattern, extents) in &files {
            self.stage(access.name(), || {
                self.write_and_read(*access, *pattern, extents)
            })?;
        }
        self.stage("names", || self.names())?;
        self.stage("parallel", || self.parallel())?;
        if let Some(breaker) = breaker {
            self.stage("break", || self.break_connections(breaker))?;
        }
        self.stage("reread", || {
            for (access, other, pattern, extents) in files {
                let mut file = TestFile::open(self.scratch, access.name(), other, progress)?;
                file.verify_whole(
                    pattern,
                    &extents,
                    (2 * thresholds.rsize).max(thresholds.page),
                )?;
            }
            Ok("the buffered file read directly, and the direct one through the cache".into())
        })
    }
}

fn try_mount(trial: &Trial, shared: &Shared, announce: &Sender<&'static str>) -> Result<()> {
    let mount = Mount::of(&trial.folder)?;
    let breaker = trial
        .break_connection
        .then(|| Breaker::new(&mount))
        .transpose()?;
    shared.progress.step()?;
    let scratch = Scratch::new(&trial.folder)?;
    shared.record().scratch = Some(scratch.path().into());

    let test = Test {
        mount: &mount,
        scratch: &scratch,
        shared,
        announce,
    };
    let outcome = test.run(breaker.as_ref());
    // Now, in case the clean-up hangs.
    shared.record().problems.extend(outcome.err());

    let path = scratch.path().to_owned();
    let removed = scratch.remove(&shared.progress);
    shared.record().scratch = None;
    removed.map_err(|error| {
        Cause::LeftBehind.because(format!(
            "cannot remove {}: {}",
            path.display(),
            error.kind()
        ))
    })
}

/// Leaves all that it finds in `shared`, and announces each stage.
pub fn run(trial: &Trial, shared: &Shared, announce: &Sender<&'static str>) {
    if let Err(problem) = try_mount(trial, shared, announce) {
        shared.record().problems.push(problem);
    }
}
