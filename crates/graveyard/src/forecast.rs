//! When the graves of one file system will be gone, if no more come.

use std::time::Duration;

use crate::grave::Grave;
use crate::pending::Flow;

/// Sorts graves in the order in which they shrink.
pub fn shrinking_order(grave: &Grave, flow: Flow) -> impl Ord + use<> {
    (if flow.oldest_first { 0 } else { grave.bytes }, grave.born)
}

/// The time from now until a grave is freed, where `bytes` is its size and that of the graves ahead
/// of it. None if nothing will free it.
pub fn time_left(
    grave: &Grave,
    bytes: u64,
    flow: Flow,
    now: Duration,
    max_delay: Option<Duration>,
) -> Option<Duration> {
    let at_rate = Duration::try_from_secs_f64(bytes as f64 / flow.free_rate).ok();
    let at_latest = max_delay.map(|delay| (grave.born + delay).saturating_sub(now));
    // Past its time, a grave still takes as long as the disk needs.
    let at_latest = at_latest.filter(|_| !flow.oldest_first);
    at_rate.into_iter().chain(at_latest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_graves_go_first_and_none_waits_past_max_delay() {
        let graves = [900, 100].map(|bytes| Grave { bytes, ..Grave::default() });
        let seconds = |free_rate, max_delay: Option<u64>| -> Vec<_> {
            let flow = Flow { free_rate, ..Flow::default() };
            assert!(shrinking_order(&graves[1], flow) < shrinking_order(&graves[0], flow));
            let max_delay = max_delay.map(Duration::from_secs);
            let time =
                |grave, bytes| time_left(&graves[grave], bytes, flow, Duration::ZERO, max_delay);
            [time(0, 1000), time(1, 100)].map(|time| Some(time?.as_secs())).into()
        };
        assert_eq!(seconds(10.0, None), [Some(100), Some(10)]);
        assert_eq!(seconds(10.0, Some(60)), [Some(60), Some(10)]);
        assert_eq!(seconds(0.0, Some(60)), [Some(60), Some(60)]);
        assert_eq!(seconds(0.0, None), [None, None]);
    }
}
