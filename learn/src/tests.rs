//! Checks the fused network and the optimisers against the same mathematics in plain candle operations.

use std::time::Instant;

use candle_core::{D, Device, Result, Tensor, Var};
use candle_nn::{AdamW, Module, Optimizer, ParamsAdamW};
use dmrac_control::adaptation::network::Network;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::Activation::{self, Identity, Relu, Tanh};
use crate::bayes::PRIOR_EVIDENCE;
use crate::{Adam, AdamConfig, BayesByBackprop, BayesConfig, Mlp, noise};

pub fn random(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

pub fn normal(shape: &[usize], seed: u64) -> Result<Tensor> {
    Tensor::from_vec(noise::standard_normal(shape.iter().product(), &mut random(seed)), shape, &Device::Cpu)
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(found.dims(), expected.dims());
    let [found, expected] = [found, expected].map(|tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance * (1.0 + expected.abs()), "{found} against {expected}");
    }
}

/// Prints the least time of each of two ways to do a job, and checks that the fused one is faster.
pub fn race(job: &str, mut fused: impl FnMut() -> Result<()>, mut plain: impl FnMut() -> Result<()>) -> Result<()> {
    let mut least = [f64::INFINITY; 2];
    for _ in 0..20 {
        for (least, work) in least.iter_mut().zip([&mut fused as &mut dyn FnMut() -> Result<()>, &mut plain]) {
            for _ in 0..10 {
                let start = Instant::now();
                work()?;
                *least = least.min(start.elapsed().as_secs_f64() * 1e6);
            }
        }
    }
    println!("{job}: {:.1} µs fused, {:.1} µs in plain candle", least[0], least[1]);
    assert!(least[0] < least[1]);
    Ok(())
}

fn plain_forward(
    layers: &[impl std::ops::Deref<Target = Tensor>],
    activations: [Activation; 2],
    x: &Tensor,
) -> Result<Tensor> {
    let mut x = x.clone();
    for (index, layer) in layers.iter().enumerate() {
        let inputs = layer.dim(0)? - 1;
        x = x.broadcast_matmul(&layer.narrow(0, 0, inputs)?)?.broadcast_add(&layer.get(inputs)?)?;
        x = match activations[usize::from(index + 1 == layers.len())] {
            Identity => x,
            Tanh => x.tanh()?,
            Relu => x.relu()?,
        };
    }
    Ok(x)
}

fn bayes_config(learning_rate: f64, divergence_weight: f32, relevance: bool) -> BayesConfig {
    let adam = AdamConfig { learning_rate, ..AdamConfig::default() };
    BayesConfig { adam, prior_deviation: 0.7, divergence_weight, relevance }
}

#[test]
fn the_flight_network_agrees_with_the_trained_one_and_with_plain_candle() -> Result<()> {
    for widths in [&[9, 32, 8][..], &[12, 100, 200, 100], &[2, 7]] {
        let (network, x) = (Mlp::new(widths, Tanh, Tanh, &mut random(1))?, normal(&[1, widths[0]], 2)?);
        let flown = Network::new(&network.layers()?).forward(&x.flatten_all()?.to_vec1()?).to_vec();
        let flown = Tensor::new(flown, &Device::Cpu)?.unsqueeze(0)?;
        assert_close(&flown, &network.forward(&x)?, 2e-6);
        assert_close(&flown, &plain_forward(&network.vars(), [Tanh; 2], &x)?, 2e-5);
    }
    Ok(())
}

#[test]
fn gradients_for_weights_and_inputs_match_plain_candle() -> Result<()> {
    for activations @ [hidden, output] in [[Tanh, Tanh], [Tanh, Identity], [Relu, Identity], [Relu, Tanh]] {
        for shape in [&[1, 3][..], &[37, 3], &[2, 5, 3]] {
            let network = Mlp::new(&[3, 19, 5, 2], hidden, output, &mut random(1))?;
            let x = Var::from_tensor(&normal(shape, 2)?)?;
            // The network is used twice, so that its gradients must add up, and once on an input that is not
            // contiguous.
            let gradients = |forward: &dyn Fn(&Tensor) -> Result<Tensor>| {
                let strided = Tensor::cat(&[&x.sin()?, &x], D::Minus1)?.narrow(D::Minus1, 1, 3)?;
                (forward(&x)?.sqr()? + forward(&strided)?.cos()?)?.sum_all()?.backward()
            };
            let fused = gradients(&|x| network.forward(x))?;
            let plain = gradients(&|x| plain_forward(&network.vars(), activations, &x.contiguous()?))?;
            for var in network.vars().iter().chain([&x]) {
                assert_close(fused.get(var).unwrap(), plain.get(var).unwrap(), 1e-3);
            }
        }
    }
    Ok(())
}

#[test]
fn wrong_shapes_are_errors() -> Result<()> {
    for widths in [&[][..], &[3], &[3, 0, 2], &[0, 2]] {
        assert!(Mlp::new(widths, Tanh, Tanh, &mut random(1)).is_err());
    }
    let network = Mlp::new(&[3, 4, 2], Tanh, Tanh, &mut random(1))?;
    assert!(network.forward(&normal(&[6, 4], 2)?).is_err());
    assert!(Mlp::from_layers(&network.layers()?.into_iter().rev().collect::<Vec<_>>(), Tanh, Tanh).is_err());
    Ok(())
}

#[test]
fn adam_follows_candles_own() -> Result<()> {
    let [ours, theirs] = [(); 2].map(|()| Mlp::new(&[3, 8, 2], Tanh, Identity, &mut random(1)).unwrap());
    let mut adam =
        Adam::new(ours.vars(), AdamConfig { learning_rate: 0.01, weight_decay: 0.2, ..AdamConfig::default() })?;
    let mut reference =
        AdamW::new(theirs.vars(), ParamsAdamW { lr: 0.01, weight_decay: 0.0, ..ParamsAdamW::default() })?;
    let (x, y) = (normal(&[20, 3], 2)?, normal(&[20, 2], 3)?);
    for _ in 0..30 {
        adam.backward_step(&candle_nn::loss::mse(&ours.forward(&x)?, &y)?)?;
        let mut loss = candle_nn::loss::mse(&theirs.forward(&x)?, &y)?;
        for var in theirs.vars() {
            loss = (loss + var.sqr()?.sum_all()? * 0.1)?;
        }
        reference.backward_step(&loss)?;
    }
    ours.vars().iter().zip(theirs.vars()).for_each(|(ours, theirs)| assert_close(ours, &theirs, 1e-4));
    Ok(())
}

/// The divergence of one variable's posterior from the prior, less a constant. With `relevance`, each row's prior
/// variance is at its best value.
fn plain_divergence(means: &Tensor, roots: &Tensor, relevance: bool) -> Result<Tensor> {
    let (variance, evidence) = (0.7 * 0.7, f64::from(PRIOR_EVIDENCE));
    let squares = (means.sqr()? + roots.sqr()?.sqr()?)?;
    let cross_entropy = if relevance {
        ((squares.sum(1)? + evidence * variance)?.log()? * ((means.dim(1)? as f64 + evidence) / 2.0))?
    } else {
        (squares / (2.0 * variance))?
    };
    cross_entropy.sum_all()? - roots.sqr()?.log()?.sum_all()?
}

#[test]
fn bayes_by_backprop_has_the_gradients_of_its_objective() -> Result<()> {
    for relevance in [false, true] {
        let (network, x) = (Mlp::new(&[3, 5, 4], Tanh, Tanh, &mut random(1))?, normal(&[6, 3], 2)?);
        let mut bayes = BayesByBackprop::new(network.vars(), bayes_config(0.0, 0.05, relevance))?;
        let mut state = bayes.state();
        state.parameters.iter_mut().skip(1).step_by(2).for_each(|roots| roots.values.fill(0.4));
        bayes.restore(state)?;
        bayes.draw(&mut random(3))?;
        bayes.backward_step(&network.forward(&x)?.sqr()?.sum_all()?)?;

        // The same draw, as a function of means and roots that candle can differentiate.
        let (mut weights, mut divergence, mut checks) = (Vec::new(), Tensor::new(0f32, &Device::Cpu)?, Vec::new());
        for (index, (drawn, stored)) in network.vars().iter().zip(bayes.state().parameters.chunks(2)).enumerate() {
            let var = |values: &[f32]| Var::from_slice(values, drawn.shape(), &Device::Cpu);
            let (means, roots) = (var(&stored[0].values)?, var(&stored[1].values)?);
            let noise = (drawn.sub(&means)? / roots.sqr()?)?.detach();
            weights.push(means.add(&(roots.sqr()? * noise)?)?);
            divergence = (divergence + plain_divergence(&means, &roots, relevance && index == 0)?)?;
            checks.extend([(means, var(&stored[0].first_moment)?), (roots, var(&stored[1].first_moment)?)]);
        }
        let loss = plain_forward(&weights.iter().collect::<Vec<_>>(), [Tanh; 2], &x)?.sqr()?.sum_all()?;
        let gradients = (loss + divergence * 0.05)?.backward()?;
        for (var, first_moment) in checks {
            // After the first step, Adam's first moment is a tenth of the gradient.
            assert_close(&first_moment.affine(10.0, 0.0)?, gradients.get(&var).unwrap(), 1e-3);
        }
    }
    Ok(())
}

#[test]
fn bayes_by_backprop_finds_the_exact_posterior_of_a_gaussian_mean() -> Result<()> {
    // Each of 200 weights is measured once as 1, with a precision of 8.
    let weights = Var::zeros(200, candle_core::DType::F32, &Device::Cpu)?;
    let (mut bayes, mut random) =
        (BayesByBackprop::new(vec![weights.clone()], bayes_config(0.01, 1.0, false))?, random(1));
    for _ in 0..1000 {
        bayes.draw(&mut random)?;
        bayes.backward_step(&(weights.affine(1.0, -1.0)?.sqr()?.sum_all()? * 4.0)?)?;
    }
    let (precision, samples) = (8.0 + 1.0 / 0.49, bayes.antithetic_samples(50, &mut random).concat().concat());
    let mean = samples.iter().sum::<f32>() / 1e4;
    let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f32>() / 1e4;
    assert!((mean - 8.0 / precision).abs() < 0.02 && (variance * precision - 1.0).abs() < 0.1, "{mean}, {variance}");
    Ok(())
}

#[test]
#[ignore = "it depends on the computer's speed"]
fn fusing_pays_for_the_layers_and_the_optimisers() -> Result<()> {
    let (network, x) = (Mlp::new(&[9, 32, 16], Tanh, Tanh, &mut random(1))?, normal(&[350, 9], 2)?);
    let vars = network.vars();
    race(
        "forward and backward pass",
        || network.forward(&x)?.backward().map(drop),
        || plain_forward(&vars, [Tanh; 2], &x)?.backward().map(drop),
    )?;

    let gradients = network.forward(&x)?.backward()?;
    let mut adam = Adam::new(network.vars(), AdamConfig::default())?;
    let mut reference = AdamW::new(network.vars(), ParamsAdamW::default())?;
    race("Adam", || adam.step(&gradients), || reference.step(&gradients))?;

    let mut bayes = BayesByBackprop::new(network.vars(), bayes_config(1e-3, 1e-3, true))?;
    let roots = vars.iter().map(|var| Var::from_tensor(&(var.ones_like()? * 0.1)?)).collect::<Result<Vec<_>>>()?;
    let mut reference = AdamW::new([vars.clone(), roots.clone()].concat(), ParamsAdamW::default())?;
    let mut random = random(3);
    let fused = || {
        bayes.draw(&mut random)?;
        bayes.step(&gradients)
    };
    let plain = || {
        let mut objective = Tensor::new(0f32, &Device::Cpu)?;
        for (index, (means, roots)) in vars.iter().zip(&roots).enumerate() {
            let weights = means.add(&(roots.sqr()? * means.randn_like(0.0, 1.0)?)?)?;
            objective = ((objective + weights.sum_all()?)? + plain_divergence(means, roots, index == 0)?)?;
        }
        reference.backward_step(&objective)
    };
    race("draw, divergence and Adam", fused, plain)
}
