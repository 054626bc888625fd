//! A basis for a structured uncertainty, whose terms the user knows and writes down (thesis, section 5.2.1).
//!
//! A term is a product of factors, such as `|x0|*x1` or `x0^3`. A factor is the name of an input, optionally between
//! bars for its absolute value, and optionally raised to a whole power. Each input is first divided by its scale and
//! limited, as a linear term is.

use anyhow::{Context, Result, ensure};

use super::Basis;
use crate::adaptation::spec::{InputSpec, Spec};

/// The most terms in a basis. It bounds the computation in one tick.
const MAX_TERMS: usize = 256;
/// The highest total degree of a term. A scaled input is at most 10, so a term stays within 10⁸.
const MAX_DEGREE: i32 = 8;

/// One input, or its absolute value, raised to a power.
#[derive(Clone)]
struct Factor {
    /// The input's index among all inputs.
    index: usize,
    input: InputSpec,
    absolute: bool,
    power: i32,
}

/// Basis functions that are products of powers of the inputs.
#[derive(Clone)]
pub(crate) struct Structured {
    terms: Vec<Vec<Factor>>,
}

impl Structured {
    /// Parses the configured `terms`, which refer to the inputs of `spec` by name.
    pub fn parse(terms: &[String], spec: &Spec) -> Result<Self> {
        ensure!(terms.len() <= MAX_TERMS, "there may be at most {MAX_TERMS} terms, not {}", terms.len());
        Ok(Self { terms: terms.iter().map(|text| parse_term(text, spec)).collect::<Result<_>>()? })
    }
}

fn parse_term(text: &str, spec: &Spec) -> Result<Vec<Factor>> {
    let factors: Vec<Factor> = text.split('*').map(|part| parse_factor(part, spec)).collect::<Result<_>>()?;
    let degree: i32 = factors.iter().map(|factor| factor.power).sum();
    ensure!(degree <= MAX_DEGREE, "{text:?} has the degree {degree}, and the limit is {MAX_DEGREE}");
    Ok(factors)
}

fn parse_factor(text: &str, spec: &Spec) -> Result<Factor> {
    let (base, power) = text.split_once('^').unwrap_or((text, "1"));
    let power: u8 = power.trim().parse().with_context(|| format!("the power in {text:?} is not a whole number"))?;
    let between_bars = base.trim().strip_prefix('|').and_then(|rest| rest.strip_suffix('|'));
    let name = between_bars.unwrap_or(base).trim();
    let index = spec.inputs.iter().position(|input| input.name == name).with_context(|| {
        let names: Vec<&str> = spec.inputs.iter().map(|input| input.name.as_str()).collect();
        format!(
            "{name:?} is not one of the inputs {}; a constant term is always included, and need not be listed",
            names.join(", ")
        )
    })?;
    Ok(Factor { index, input: spec.inputs[index].clone(), absolute: between_bars.is_some(), power: power.into() })
}

impl Basis for Structured {
    fn count(&self) -> usize {
        self.terms.len()
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        let value = |factor: &Factor| {
            let x = factor.input.linear_term(inputs[factor.index]);
            if factor.absolute { x.abs() } else { x }.powi(factor.power)
        };
        for (out, term) in out.iter_mut().zip(&self.terms) {
            *out = term.iter().map(value).product();
        }
    }
}
