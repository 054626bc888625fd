//! Asks the operating system to keep the tick on time.

/// Above ordinary real-time services, and below the kernel's interrupt threads at 50.
const PRIORITY: u8 = 45;

/// Gives this thread real-time priority and locks the process's memory. Returns what was refused, and why.
pub(crate) fn claim() -> Vec<String> {
    let results = [("real-time priority", raise_priority()), ("locked memory", lock_memory())];
    results.into_iter().filter_map(|(what, result)| result.err().map(|error| format!("{what} ({error})"))).collect()
}

/// Gives this thread the priority of the tick.
pub fn raise_priority() -> anyhow::Result<()> {
    use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
    let priority = ThreadPriority::Crossplatform(PRIORITY.try_into().map_err(anyhow::Error::msg)?);
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    match thread_priority::set_thread_priority_and_policy(thread_priority::thread_native_id(), priority, policy) {
        Err(thread_priority::Error::OS(code)) => Err(std::io::Error::from_raw_os_error(code).into()),
        other => Ok(other?),
    }
}

/// Pages are locked as they are first touched. Locking them all would also load the trainer and the reports.
#[cfg(target_os = "linux")]
fn lock_memory() -> anyhow::Result<()> {
    use rustix::mm::{MlockAllFlags, mlockall};
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?)
}

#[cfg(not(target_os = "linux"))]
fn lock_memory() -> anyhow::Result<()> {
    anyhow::bail!("only Linux has it")
}
