//! The private thread pool, and cancellation.
//!
//! The calling thread works beside the pool's. It alone asks the host whether to stop, between
//! items and at each [`checkpoint`], and passes the answer on through a flag.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

static SHOULD_STOP: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    /// The cancel flag of the parallel job that this thread is part of.
    static JOB: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Registers the host's test for Ctrl-C.
pub fn poll_with(should_stop: fn() -> bool) {
    SHOULD_STOP.get_or_init(|| should_stop);
}

/// Fails if the call has been cancelled. Costs a clock reading, so long loops can call it freely.
pub fn checkpoint() -> Result<()> {
    let cancelled = JOB.with_borrow(|job| job.as_ref().is_some_and(|flag| flag.load(Relaxed)));
    let due = rayon::current_thread_index().is_none()
        && LAST_POLL.get().is_none_or(|last| last.elapsed() > POLL_INTERVAL);
    if due {
        LAST_POLL.set(Some(Instant::now()));
    }
    if cancelled || (due && SHOULD_STOP.get().is_some_and(|should_stop| should_stop())) {
        return Err(Error::Interrupted);
    }
    Ok(())
}

/// The pool of this process. A forked child inherits no threads, so it builds its own and never
/// drops its parent's. The size follows `RAYON_NUM_THREADS`.
fn pool() -> &'static ThreadPool {
    static POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
    let mut slot = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    match *slot {
        Some((owner, pool)) if owner == process => pool,
        _ => {
            let builder = ThreadPoolBuilder::new().stack_size(16 << 20);
            let pool = Box::leak(Box::new(builder.build().expect("threads can be started")));
            slot.insert((process, pool)).1
        }
    }
}

/// Membership of a parallel job, which ends even if the work panics.
struct Membership;

impl Drop for Membership {
    fn drop(&mut self) {
        JOB.set(None);
    }
}

/// Runs `work` on every item in parallel, and returns the error of the earliest item that fails.
///
/// Each thread makes its scratch space with `scratch`. A single item, or a call from inside another
/// parallel job, runs on the calling thread. Items should take tens of microseconds or more.
pub fn for_each_with<T: Send, W>(
    mut items: impl Iterator<Item = T> + Send,
    scratch: impl Fn() -> W + Sync,
    work: impl Fn(&mut W, T) -> Result<()> + Sync,
) -> Result<()> {
    dispense(&mut items, &scratch, &work)
}

/// Behind pointers, each caller's work is compiled once, not at every place that it is called.
#[inline(never)]
fn dispense<T: Send, W>(
    items: &mut (dyn Iterator<Item = T> + Send),
    scratch: &(dyn Fn() -> W + Sync),
    work: &(dyn Fn(&mut W, T) -> Result<()> + Sync),
) -> Result<()> {
    if items.size_hint().1.is_some_and(|count| count <= 1) || JOB.with_borrow(Option::is_some) {
        let mut scratch = scratch();
        for (index, item) in items.enumerate() {
            if index > 0 {
                checkpoint()?;
            }
            work(&mut scratch, item)?;
        }
        return Ok(());
    }
    let queue = Mutex::new(items.enumerate());
    share(&|has_failed| {
        let mut scratch = scratch();
        while !has_failed.load(Relaxed) {
            let Some((index, item)) = queue.lock().unwrap_or_else(PoisonError::into_inner).next()
            else {
                break;
            };
            checkpoint().and_then(|()| work(&mut scratch, item)).map_err(|error| (index, error))?;
        }
        Ok(())
    })
}

/// What a thread does until the items run out or the flag rises. It may fail at an item.
type Drain<'a> = dyn Fn(&AtomicBool) -> std::result::Result<(), (usize, Error)> + Sync + 'a;

/// Runs `drain` on every thread, as one job.
fn share(drain: &Drain) -> Result<()> {
    let (cancel, has_failed) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
    let failures = Mutex::new(Vec::new());
    let take_part = || {
        JOB.set(Some(cancel.clone()));
        let _membership = Membership;
        if let Err((index, error)) = drain(&has_failed) {
            cancel.fetch_or(error == Error::Interrupted, Relaxed);
            has_failed.store(true, Relaxed);
            failures.lock().unwrap_or_else(PoisonError::into_inner).push((index, error));
        }
    };
    let pool = pool();
    pool.in_place_scope(|scope| {
        for _ in 1..pool.current_num_threads() {
            scope.spawn(|_| take_part());
        }
        take_part();
    });
    let failures = failures.into_inner().unwrap_or_else(PoisonError::into_inner);
    match failures.into_iter().min_by_key(|(index, _)| *index) {
        _ if cancel.load(Relaxed) => Err(Error::Interrupted),
        Some((_, error)) => Err(error),
        None => Ok(()),
    }
}

/// [`for_each_with`], without scratch space.
pub fn for_each<T: Send>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    for_each_with(items, || (), |(), item| work(item))
}

/// `work(0)`, ..., `work(count - 1)`, computed in parallel and returned in order.
pub fn map<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    collect(count, &work)
}

#[inline(never)]
fn collect<T: Send>(count: usize, work: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<Vec<T>> {
    if count == 1 {
        return Ok(vec![work(0)?]);
    }
    let mut slots: Vec<Option<T>> = (0..count).map(|_| None).collect();
    for_each(slots.iter_mut().enumerate(), |(index, slot)| {
        *slot = Some(work(index)?);
        Ok(())
    })?;
    Ok(slots.into_iter().flatten().collect())
}

/// Runs work that has no checkpoints on a thread of its own, and waits for it. If the call is
/// cancelled, that thread is left to finish unheeded.
pub fn detached<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (running, finished) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || (work(), drop(running)).0);
    while finished.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
        checkpoint()?;
    }
    Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_jobs_keep_their_order() {
        let sums = map(50, |i| Ok(map(i, Ok)?.iter().sum::<usize>())).unwrap();
        assert!(sums.iter().enumerate().all(|(i, &sum)| 2 * sum == i * i - i));
    }

    #[test]
    fn the_earliest_failure_is_reported() {
        let failing = |i| if i >= 17 { Err(Error::Invalid(format!("{i}"))) } else { Ok(()) };
        assert_eq!(for_each(0..1000, failing), Err(Error::Invalid("17".into())));
    }
}
