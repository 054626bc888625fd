//! A basis that the user writes down, such as `|x0|*x1` and `x0^3` (thesis, 5.2.1).

use anyhow::{Context, Result, ensure};

use super::Basis;
use crate::adaptation::spec::{InputSpec, Spec};

#[derive(Clone)]
struct Factor {
    at: usize,
    input: InputSpec,
    absolute: bool,
    power: i32,
}

/// Products of powers of the inputs, each input divided by its scale.
#[derive(Clone)]
pub(crate) struct Structured {
    terms: Vec<Vec<Factor>>,
}

impl Structured {
    pub fn parse(terms: &[String], spec: &Spec) -> Result<Self> {
        ensure!(terms.len() <= 256, "at most 256 terms, not {}", terms.len());
        let term = |text: &String| -> Result<Vec<Factor>> {
            let factors: Vec<Factor> = text.split('*').map(|part| factor(part, spec)).collect::<Result<_>>()?;
            ensure!(factors.iter().map(|factor| factor.power).sum::<i32>() <= 8, "{text:?} is of a degree above 8");
            Ok(factors)
        };
        Ok(Self { terms: terms.iter().map(term).collect::<Result<_>>()? })
    }
}

fn factor(text: &str, spec: &Spec) -> Result<Factor> {
    let (base, power) = text.split_once('^').unwrap_or((text, "1"));
    let power: u8 = power.trim().parse().with_context(|| format!("the power in {text:?} is not a whole number"))?;
    let inside = base.trim().strip_prefix('|').and_then(|rest| rest.strip_suffix('|'));
    let name = inside.unwrap_or(base).trim();
    let at = spec.inputs.iter().position(|input| input.name == name).with_context(|| {
        let names: Vec<&str> = spec.inputs.iter().map(|input| input.name.as_str()).collect();
        format!("{name:?} is not one of the inputs {}; the constant is always there", names.join(", "))
    })?;
    Ok(Factor { at, input: spec.inputs[at].clone(), absolute: inside.is_some(), power: power.into() })
}

impl Basis for Structured {
    fn count(&self) -> usize {
        self.terms.len()
    }

    fn evaluate(&mut self, inputs: &[f64], out: &mut [f64]) {
        let value = |factor: &Factor| {
            let x = factor.input.linear_term(inputs[factor.at]);
            if factor.absolute { x.abs() } else { x }.powi(factor.power)
        };
        for (out, term) in out.iter_mut().zip(&self.terms) {
            *out = term.iter().map(value).product();
        }
    }
}
