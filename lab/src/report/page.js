// Draw each chart only when it is scrolled near the screen, so that a long page opens at once.
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      const { data, layout } = JSON.parse(target.dataset.figure);
      Plotly.newPlot(target, data, layout, { responsive: true, displaylogo: false });
    }
  },
  { rootMargin: "1500px" },
);
document.querySelectorAll(".chart").forEach((chart) => observer.observe(chart));
