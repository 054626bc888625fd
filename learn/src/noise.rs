//! Standard normal random numbers, by the Box-Muller transform of a hashed counter.
//!
//! Bayes by Backprop needs one for every weight in every step. `rand_distr` branches on each number, and takes longer
//! than the step's matrix products. This code has no branches or calls, so the compiler vectorises it.

use std::f32::consts::{LN_2, PI};

use rand::Rng;

/// The final mixing step of MurmurHash3.
#[inline(always)]
fn hash(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

/// Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, *coefficient);
    }
    sum
}

/// Two independent normal numbers. The low 16 bits give the radius, which is at most 4.9, and the rest give the angle.
#[inline(always)]
fn pair(bits: u32) -> (f32, f32) {
    // ln u = e·ln 2 + 2·atanh((m - 1) / (m + 1)), where u = m·2^e.
    let uniform = ((bits & 0xffff) as i32 as f32 + 0.5).to_bits();
    let (exponent, m) = (((uniform >> 23) as i32 - 127 - 16) as f32, f32::from_bits(uniform & 0x7f_ffff | 0x3f80_0000));
    let s = (m - 1.0) / (m + 1.0);
    let radius = exponent.mul_add(-2.0 * LN_2, s * polynomial(s * s, [-4.0 / 5.0, -4.0 / 3.0, -4.0])).sqrt();

    // Taylor series give a point on the right half of the circle, and the top bit mirrors it to the left half.
    let angle = (((bits >> 16) & 0x7fff) as i32 as f32).mul_add(PI / 32768.0, PI / 65536.0 - PI / 2.0);
    let sine = angle * polynomial(angle * angle, [-1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]);
    let cosine = polynomial(angle * angle, [-1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    (radius * sine, f32::from_bits((radius * cosine).to_bits() ^ bits & 0x8000_0000))
}

#[inline(always)]
pub fn fill(noise: &mut [f32], random: &mut impl Rng) {
    let (start, (first, second)) = (random.next_u32(), noise.split_at_mut(noise.len() / 2));
    // Two short loops are faster than one long one, because the processor can overlap more of their iterations.
    for (index, bits) in first.iter_mut().enumerate() {
        *bits = f32::from_bits(hash(start.wrapping_add(index as u32)));
    }
    for (first, second) in first.iter_mut().zip(&mut *second) {
        (*first, *second) = pair(first.to_bits());
    }
    second[first.len()..].fill(pair(random.next_u32()).0);
}

pub fn standard_normal(count: usize, random: &mut impl Rng) -> Vec<f32> {
    let mut values = vec![0.0; count];
    fill(&mut values, random);
    values
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_numbers_are_standard_normal_and_uncorrelated() {
        let mut noise = vec![f32::NAN; 1_000_001];
        fill(&mut noise, &mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1));
        let mean = |of: &dyn Fn(usize) -> f32| (0..500_000).map(|at| f64::from(of(2 * at + at % 2))).sum::<f64>() / 5e5;
        for (power, moment, tolerance) in
            [(1, 0.0, 0.005), (2, 1.0, 0.007), (3, 0.0, 0.02), (4, 3.0, 0.05), (6, 15.0, 0.5)]
        {
            assert!((mean(&|at| noise[at].powi(power)) - moment).abs() < tolerance, "moment {power}");
        }
        for lag in [1, 2, 8, 500_000] {
            assert!(mean(&|at| noise[at] * noise[(at + lag) % noise.len()]).abs() < 0.006, "lag {lag}");
        }
    }
}
