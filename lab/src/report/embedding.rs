//! Embeds the features of many samples in two dimensions, by PCA and by t-SNE (Joshi, 2020, section 8.3).

use nalgebra::DMatrix;

/// Roughly how many neighbours of each sample t-SNE tries to keep close. This is the usual default.
const PERPLEXITY: f64 = 30.0;
/// The iterations of t-SNE. More would refine the picture, and make the report slower to write.
const EPOCHS: usize = 500;
/// The opening angle of the Barnes-Hut approximation. A larger one is faster and less accurate; this is the usual one.
const THETA: f32 = 0.5;
/// With fewer samples than this, an embedding would show no structure.
pub const MIN_SAMPLES: usize = 20;

/// `features` has a row for each sample. Returns each sample's first two principal components, and the fraction of the
/// variance that each component explains.
pub fn pca(mut features: DMatrix<f64>) -> (Vec<[f64; 2]>, [f64; 2]) {
    features = features.clone().resize_horizontally(features.ncols().max(2), 0.0);
    features.column_iter_mut().for_each(|mut column| column.add_scalar_mut(-column.mean()));
    let svd = features.tr_mul(&features).svd(true, false);
    let components = svd.u.map_or(features.clone(), |axes| &features * axes);
    let share = |axis: usize| svd.singular_values[axis] / svd.singular_values.sum().max(1e-300);
    (components.row_iter().map(|row| [row[0], row[1]]).collect(), [share(0), share(1)])
}

/// t-SNE starts from the `principal` components, so that its picture is the same on every run and keeps their layout.
pub fn t_sne(features: &DMatrix<f64>, principal: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let rows: Vec<Vec<f32>> = features.row_iter().map(|row| row.iter().map(|value| *value as f32).collect()).collect();
    let deviation = (principal.iter().map(|point| point[0].powi(2)).sum::<f64>() / rows.len() as f64).sqrt().max(1e-12);
    let start: Vec<f32> = principal.as_flattened().iter().map(|value| (1e-4 * value / deviation) as f32).collect();
    let distance = |a: &Vec<f32>, b: &Vec<f32>| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    let points = bhtsne::tSNE::<f32, _, 2>::new(&rows)
        .perplexity(PERPLEXITY.min(rows.len() as f64 / 4.0) as f32)
        .epochs(EPOCHS)
        .initial_embedding(start)
        .barnes_hut(THETA, distance)
        .embedding();
    points.as_chunks::<2>().0.iter().map(|point| point.map(f64::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pca_and_t_sne_keep_two_clusters_apart() {
        let features = DMatrix::from_fn(120, 6, |row, column| {
            (row % 2 * 5) as f64 + ((row * row + 13 * column * row) as f64).sin()
        });
        let (components, shares) = pca(features.clone());
        assert!(shares[0] > 0.9 && shares[1] < 0.05);
        for points in [t_sne(&features, &components), components] {
            let distance = |a: usize, b: usize| (points[a][0] - points[b][0]).hypot(points[a][1] - points[b][1]);
            let nearest =
                |a: usize| (0..120).filter(|b| *b != a).min_by(|b, c| distance(a, *b).total_cmp(&distance(a, *c)));
            assert!((0..120).all(|row| nearest(row).unwrap() % 2 == row % 2));
        }
    }
}
