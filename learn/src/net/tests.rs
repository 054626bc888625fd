use dmrac_control::adaptation::network::Network;
use rand::SeedableRng;

use super::posterior::CONFIDENCE;
use super::*;

fn random(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

fn inputs(count: usize) -> Vec<f32> {
    (0..count).map(|index| 1.5 * (index as f32 * 0.77).sin()).collect()
}

#[test]
fn the_flight_network_agrees_with_plain_candle() -> Result<()> {
    for (width, widths) in [(9, vec![32, 8]), (12, vec![100, 200, 100]), (2, vec![7])] {
        let layers = Net::new(width, &widths, false, &mut random(1))?.mean();
        let x = inputs(width);
        let mut expected = Tensor::from_slice(&x, (1, width), &Device::Cpu)?;
        for layer in &layers {
            let all = Tensor::from_slice(&layer.values, (layer.inputs + 1, layer.outputs), &Device::Cpu)?;
            expected =
                (expected.matmul(&all.narrow(0, 0, layer.inputs)?)? + all.narrow(0, layer.inputs, 1)?)?.tanh()?;
        }
        let expected = expected.flatten_all()?.to_vec1::<f32>()?;
        let got = Network::new(&layers).forward(&x).to_vec();
        assert_eq!(got.len(), expected.len());
        assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 2e-5), "{widths:?}");
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    let objective = Objective { prior: 0.7, penalty: 0.05 };
    let x = Tensor::from_vec(inputs(18), (6, 3), &Device::Cpu)?;
    // The divergence from the prior, less its constant. In the first layer each row's variance is at its best value.
    let divergence = |Posterior { inputs, outputs, means, roots }: &Posterior| {
        let variances = roots.values.iter().map(|root| root.powi(4)).chain(std::iter::repeat(0.0));
        let energy: Vec<f32> =
            means.values.iter().zip(variances).map(|(mean, variance)| mean * mean + variance).collect();
        let of_row = |row: &[f32]| match inputs {
            3 if !roots.values.is_empty() => {
                (row.len() as f32 + CONFIDENCE) / 2.0 * (row.iter().sum::<f32>() + CONFIDENCE * 0.49).ln()
            }
            _ => row.iter().sum::<f32>() / (2.0 * 0.49),
        };
        energy.chunks(*outputs).map(of_row).sum::<f32>()
            - roots.values.iter().map(|root| (root * root).ln()).sum::<f32>()
    };
    // A step that moves nothing, always on the same noise. It returns the objective.
    let evaluate = |net: &mut Net| -> Result<f32> {
        let mut loss = 0.0;
        let slope = |features: &[f32]| {
            let misses: Vec<f32> =
                features.iter().zip(inputs(features.len())).map(|(got, wanted)| got - wanted).collect();
            loss = misses.iter().map(|miss| miss * miss / 2.0).sum();
            misses
        };
        net.step(&x, slope, objective, 0.0, &mut random(3))?;
        Ok(loss + objective.penalty * net.state.layers.iter().map(divergence).sum::<f32>())
    };
    for bayesian in [false, true] {
        let mut net = Net::new(3, &[5, 4], bayesian, &mut random(2))?;
        net.state.layers.iter_mut().for_each(|layer| layer.roots.values.fill(0.4));
        evaluate(&mut net)?;
        for (layer, first) in net.optimiser().layers.iter().enumerate() {
            // After one step from rest, the momentum is a tenth of the gradient.
            for (index, momentum) in first.means.momentum.iter().chain(&first.roots.momentum).enumerate() {
                let mut moved = |by: f32| {
                    let Posterior { means, roots, .. } = &mut net.state.layers[layer];
                    *means.values.iter_mut().chain(&mut roots.values).nth(index).unwrap() += by;
                    evaluate(&mut net)
                };
                let (slope, gradient) = ((moved(0.01)? - moved(-0.02)?) / 0.02, 10.0 * momentum);
                moved(0.01)?;
                assert!((slope - gradient).abs() < 0.005 + 0.005 * gradient.abs(), "{slope} against {gradient}");
            }
        }
    }
    Ok(())
}
