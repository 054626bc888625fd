// Draws /status.json once a second. Every value enters the page as a text node, never as markup.
const MAX_VEHICLES = 100;
const MAX_RELEASES = 6;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function table(headings, rows, caption) {
  const row = (tag, cells, className) => element("tr", { className }, ...cells.map((cell) => element(tag, {}, cell)));
  const lines = rows.map(({ cells, style }) => row("td", cells, style));
  return element("table", {}, element("caption", {}, caption), row("th", headings, ""), ...lines);
}

const loss = (value) => value?.toExponential(2) ?? "–";
const words = (name) => name.replaceAll("_", " ");

function figures(fleet) {
  const figure = (name, value, ...more) => element("div", {}, element("small", {}, name), element("b", {}, value), ...more);
  const fill = element("progress", { max: fleet.capacity, value: fleet.buffered });
  return element(
    "div",
    { className: "figures" },
    figure("Model", `${fleet.model_version || "none yet"}${fleet.pinned ? ", pinned" : ""}`),
    figure("Connected", fleet.vehicles.filter((vehicle) => vehicle.connected).length),
    figure("Buffer", `${fleet.buffered} of ${fleet.capacity}`, fill),
    figure("Held-out loss of the last round", loss(fleet.loss)),
    figure("Held-out loss of the model before", loss(fleet.loss_to_beat)),
    figure("Training steps", fleet.training_steps),
  );
}

function vehicles(fleet) {
  const styles = ["bad", "warn", "", "gone"];
  const style = (one) => (!one.connected ? "gone" : one.weight === 0 ? "bad" : one.suspicion || one.rung !== "full" ? "warn" : "");
  const row = (one) => ({
    style: style(one),
    cells: [
      one.name,
      one.connected ? words(one.phase) : "disconnected",
      words(one.rung),
      one.unit === "m" ? `${(100 * one.tracking_error).toFixed(1)} cm` : `${(1000 * one.tracking_error).toFixed(1)} mrad`,
      `${one.link_age.toFixed(1)} s`,
      one.model_version ?? "–",
      one.buffered,
      one.suspicion ? `${one.weight ? `weight ${one.weight.toFixed(2)}` : "excluded"}: ${one.suspicion}` : "trusted",
    ],
  });
  const rows = fleet.vehicles.map(row).sort((a, b) => styles.indexOf(a.style) - styles.indexOf(b.style));
  const more = rows.length > MAX_VEHICLES ? `${rows.length - MAX_VEHICLES} more are not shown. Vehicles with problems are listed first.` : "";
  const headings = ["Vehicle", "Phase", "Adaptation", "Tracking error", "Link age", "Model", "In buffer", "Samples"];
  return element("div", {}, table(headings, rows.slice(0, MAX_VEHICLES), rows.length ? more : "No vehicle is connected."));
}

function curve(values) {
  const logs = values.map(Math.log);
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", `0 0 ${logs.length - 1} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", logs.map((log, index) => `${index},${(high - log) / (high - low || 1)}`).join(" "));
  svg.append(line);
  return [element("small", {}, `Each model's held-out loss when it was published, from ${loss(values[0])} to ${loss(values.at(-1))}`), svg];
}

function models(fleet) {
  const row = (one) => ({
    style: one.withdrawn ? "bad" : "",
    cells: [
      one.version,
      loss(one.loss),
      one.taken,
      one.declined,
      one.rejected + one.harmed,
      one.withdrawn ? `withdrawn: ${one.withdrawn}` : one.version === fleet.model_version ? "served" : "",
    ],
  });
  const losses = fleet.history.map((one) => one.loss).filter((value) => value > 0);
  const rows = fleet.history.slice(-MAX_RELEASES).reverse().map(row);
  const headings = ["Version", "Loss", "Taken", "Declined", "Rejected or harmed", ""];
  return element("div", {}, ...(losses.length > 1 ? curve(losses) : []), table(headings, rows, ""));
}

function section(fleet) {
  const troubles = [fleet.trouble, ...fleet.damaged.map((name) => `A damaged file was renamed to ${name}`)];
  return element(
    "section",
    {},
    element("h2", {}, fleet.fleet),
    ...troubles.filter(Boolean).map((text) => element("p", { className: "bad" }, text)),
    figures(fleet),
    element("div", { className: "panels" }, vehicles(fleet), models(fleet)),
  );
}

async function refresh() {
  const state = document.getElementById("state");
  try {
    const fleets = await (await fetch("status.json", { signal: AbortSignal.timeout(5000) })).json();
    const empty = element("p", {}, "No fleet yet. Start a vehicle with dmrac onboard --offboard URL.");
    document.querySelector("main").replaceChildren(...(fleets.length ? fleets.map(section) : [empty]));
    Object.assign(state, { className: "", textContent: `Live, ${new Date().toLocaleTimeString()}` });
  } catch {
    Object.assign(state, { className: "bad", textContent: "The service does not answer. This is the last status that it sent." });
  }
  setTimeout(refresh, 1000);
}

refresh();
