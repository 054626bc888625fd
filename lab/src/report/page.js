// A chart is drawn when it comes near the screen, so that a long page opens at once.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      const { data, layout } = JSON.parse(target.dataset.figure);
      Plotly.newPlot(target, data, layout, { responsive: true, displaylogo: false });
    }
  },
  { rootMargin: "1500px" },
);
document.querySelectorAll(".chart").forEach((chart) => watcher.observe(chart));
