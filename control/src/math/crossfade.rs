//! The weight with which one signal replaces another, without a jump in the value or in its slope.

/// Returns the smoothstep `3p² - 2p³`, where `p` is `progress` limited to the range from 0 to 1.
pub fn crossfade_weight(progress: f64) -> f64 {
    let progress = progress.clamp(0.0, 1.0);
    progress * progress * (3.0 - 2.0 * progress)
}
