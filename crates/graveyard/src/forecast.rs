//! When the graves of one file system will be gone, if no more come.

use std::time::Duration;

use crate::grave::Grave;
use crate::pending::Flow;

/// For each grave, the time from now until it is freed. None if nothing will free it.
pub fn time_left(
    graves: &[Grave],
    flow: Flow,
    now: Duration,
    max_delay: Option<Duration>,
) -> Vec<Option<Duration>> {
    // The order of the shrinker.
    let mut order: Vec<_> = (0..graves.len()).collect();
    order.sort_by_key(|&index| {
        (if flow.oldest_first { 0 } else { graves[index].bytes }, graves[index].born)
    });
    let (mut times, mut bytes) = (vec![None; graves.len()], 0);
    for index in order {
        bytes += graves[index].bytes;
        let at_rate = Duration::try_from_secs_f64(bytes as f64 / flow.free_rate).ok();
        let at_latest = max_delay.map(|delay| (graves[index].born + delay).saturating_sub(now));
        // Past its time, a grave still takes as long as the disk needs.
        let at_latest = at_latest.filter(|_| !flow.oldest_first);
        times[index] = at_rate.into_iter().chain(at_latest).min();
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_graves_go_first_and_none_waits_past_max_delay() {
        let graves = [900, 100].map(|bytes| Grave { bytes, ..Grave::default() });
        let seconds = |free_rate, max_delay: Option<u64>| -> Vec<_> {
            let flow = Flow { free_rate, ..Flow::default() };
            let times =
                time_left(&graves, flow, Duration::ZERO, max_delay.map(Duration::from_secs));
            times.into_iter().map(|time| time.map(|time| time.as_secs())).collect()
        };
        assert_eq!(seconds(10.0, None), [Some(100), Some(10)]);
        assert_eq!(seconds(10.0, Some(60)), [Some(60), Some(10)]);
        assert_eq!(seconds(0.0, Some(60)), [Some(60), Some(60)]);
        assert_eq!(seconds(0.0, None), [None, None]);
    }
}
