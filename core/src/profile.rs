//! `UCX_PROFILE_MODE`: how long each operation takes, written to a file for `ucx_read_profile` at exit.
//!
//! The file is text, with tabs between fields and times in nanoseconds since profiling began:
//!
//! ```text
//! ucx-profile 1
//! process  HOST  PID
//! thread   TID
//! total    NAME  CALLS  TIME  LONGEST
//! span     NAME  START  TIME
//! end
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucx_plugin_api::log;

use crate::config::{Config, ProfileMode};
use crate::logging;

pub const HEADER: &str = "ucx-profile 1";

static PROFILE: OnceLock<Profile> = OnceLock::new();

struct Profile {
    file: String,
    pid: u32,
    began: Instant,
    spans_kept: usize,
    threads: Mutex<Vec<Arc<Mutex<Thread>>>>,
}

#[derive(Default)]
struct Thread {
    id: i32,
    totals: BTreeMap<&'static str, Total>,
    spans: VecDeque<Record>,
}

#[derive(Default)]
struct Total {
    calls: u64,
    time: Duration,
    longest: Duration,
}

struct Record {
    name: &'static str,
    start_ns: u64,
    time_ns: u64,
}

/// Starts profiling the process, if the configuration asks and it has not started yet.
pub fn init(config: &Config) {
    if config.profile_mode.is_empty() {
        return;
    }
    PROFILE.get_or_init(|| {
        // SAFETY: the library is never unloaded, so the handler stays.
        unsafe { libc::atexit(save) };
        let logs = config.profile_mode.contains(&ProfileMode::Log);
        Profile {
            file: logging::expand(&config.profile_file),
            pid: process::id(),
            began: Instant::now(),
            spans_kept: if logs { config.profile_log_size / size_of::<Record>() } else { 0 },
            threads: Mutex::default(),
        }
    });
}

pub(crate) fn is_on() -> bool {
    PROFILE.get().is_some()
}

/// Records a call that began at `start` and has just ended.
pub fn record(name: &'static str, start: Instant) {
    thread_local!(static THREAD: std::cell::OnceCell<Arc<Mutex<Thread>>> = Default::default());
    let (time, Some(profile)) = (start.elapsed(), PROFILE.get()) else { return };
    let register = || {
        let id = rustix::thread::gettid().as_raw_pid();
        let thread = Arc::new(Mutex::new(Thread { id, ..Thread::default() }));
        profile.threads.lock().push(thread.clone());
        thread
    };
    // A call from a thread's last destructors goes unrecorded.
    let _ = THREAD.try_with(|thread| {
        let mut thread = thread.get_or_init(register).lock();
        let total = thread.totals.entry(name).or_default();
        *total = Total { calls: total.calls + 1, time: total.time + time, longest: total.longest.max(time) };
        if profile.spans_kept > 0 {
            if thread.spans.len() == profile.spans_kept {
                thread.spans.pop_front();
            }
            let start_ns = (start - profile.began).as_nanos() as u64;
            thread.spans.push_back(Record { name, start_ns, time_ns: time.as_nanos() as u64 });
        }
    });
}

extern "C" fn save() {
    // A forked child has its parent's records, and perhaps its locks.
    let Some(profile) = PROFILE.get().filter(|profile| profile.pid == process::id()) else { return };
    if let Err(error) = File::create(&profile.file).and_then(|file| profile.write(BufWriter::new(file))) {
        log!(Error, "cannot write UCX_PROFILE_FILE {}: {error}", profile.file);
    }
}

impl Profile {
    fn write(&self, mut out: impl Write) -> io::Result<()> {
        writeln!(out, "{HEADER}\nprocess\t{}\t{}", logging::host_name(), self.pid)?;
        for thread in self.threads.lock().iter() {
            let thread = thread.lock();
            writeln!(out, "thread\t{}", thread.id)?;
            for (name, Total { calls, time, longest }) in &thread.totals {
                writeln!(out, "total\t{name}\t{calls}\t{}\t{}", time.as_nanos(), longest.as_nanos())?;
            }
            for Record { name, start_ns, time_ns } in &thread.spans {
                writeln!(out, "span\t{name}\t{start_ns}\t{time_ns}")?;
            }
        }
        writeln!(out, "end")?;
        out.flush()
    }
}
