//! Asks the operating system to run the control loop on time.

use std::sync::Once;

/// The `SCHED_FIFO` priority of the control loop. It is above that of ordinary real-time services, and below the 50 of
/// the kernel's interrupt threads, which deliver the states.
const PRIORITY: u8 = 45;

/// Gives this thread real-time priority, and locks the process's memory so that it is never paged out. If the system
/// refuses either, the user is warned once.
pub(crate) fn request_real_time() {
    static WARNING: Once = Once::new();
    let results = [("real-time priority", raise_priority()), ("locked memory", lock_memory())];
    let refused: Vec<String> = results
        .into_iter()
        .filter_map(|(what, result)| result.err().map(|error| format!("{what} ({error})")))
        .collect();
    if !refused.is_empty() {
        WARNING.call_once(|| {
            tracing::warn!(
                "running without {}. That is fine for a simulator. Before a real flight, grant CAP_SYS_NICE and CAP_IPC_LOCK",
                refused.join(" or ")
            );
        });
    }
}

/// Gives this thread the priority of the control loop.
pub fn raise_priority() -> anyhow::Result<()> {
    use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
    let priority = ThreadPriority::Crossplatform(PRIORITY.try_into().map_err(anyhow::Error::msg)?);
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    match thread_priority::set_thread_priority_and_policy(thread_priority::thread_native_id(), priority, policy) {
        Err(thread_priority::Error::OS(code)) => Err(std::io::Error::from_raw_os_error(code).into()),
        other => Ok(other?),
    }
}

/// Locks each page when it is first used. Locking every page at once would also load the code for training and
/// reports, which the daemon never runs.
#[cfg(target_os = "linux")]
fn lock_memory() -> anyhow::Result<()> {
    use rustix::mm::{MlockAllFlags, mlockall};
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?)
}

#[cfg(not(target_os = "linux"))]
fn lock_memory() -> anyhow::Result<()> {
    anyhow::bail!("it is supported only on Linux")
}
