//! The weight with which one signal replaces another without a jump in its value or its slope.

/// Rises smoothly from 0 to 1 as `progress` does, and stays at those values outside that range.
pub fn crossfade_weight(progress: f64) -> f64 {
    let progress = progress.clamp(0.0, 1.0);
    progress * progress * (3.0 - 2.0 * progress)
}
