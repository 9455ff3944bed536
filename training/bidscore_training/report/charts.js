// Draws line charts in SVG.

const CHART = { width: 480, height: 296, left: 74, right: 456, top: 28, bottom: 252, legendSpacing: 92 };
const MAX_EVEN_STEPS = 6;
const MAX_LOG_STEPS = 5;

const svgElement = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Gives round numbers from 0 up to `highest` or just past it.
function evenTicks(highest) {
  const powerOfTen = 10 ** Math.floor(Math.log10(highest / 5));
  const step = [1, 2, 5, 10].map((multiple) => multiple * powerOfTen).find((size) => highest / size <= MAX_EVEN_STEPS);
  const steps = Math.ceil(highest / step - 1e-9); // a rounding error must not add a step
  return Array.from({ length: steps + 1 }, (_, index) => index * step);
}

// Gives powers of ten that span these positive values.
function logTicks(values) {
  const highPower = Math.ceil(Math.log10(Math.max(...values)));
  const lowPower = Math.min(Math.floor(Math.log10(Math.min(...values))), highPower - 1);
  const step = Math.ceil((highPower - lowPower) / MAX_LOG_STEPS);
  const steps = Math.ceil((highPower - lowPower) / step);
  // Counting down from the top keeps an axis of rates from passing 100%.
  return Array.from({ length: steps + 1 }, (_, index) => 10 ** (highPower - index * step)).reverse();
}

// Gives the function that turns a value on an axis into a coordinate between `start` and `end`.
function axisScale({ ticks, isLog }, start, end) {
  const transform = isLog ? Math.log : Number;
  const low = transform(ticks[0]);
  const high = transform(ticks.at(-1));
  return (value) => {
    const share = (transform(value) - low) / (high - low);
    return start + (end - start) * Math.max(0, Math.min(1, share));
  };
}

// Draws a chart. An axis is { title, ticks, format, isLog }.
// A line is { name, style, points, hasDots }, where `style` is a CSS class and a `name` puts it in the legend.
function lineChart(description, xAxis, yAxis, lines) {
  const { width, height, left, right, top, bottom, legendSpacing } = CHART;
  const toX = axisScale(xAxis, left, right);
  const toY = axisScale(yAxis, bottom, top);
  const label = (text, x, y, anchor, style = "") => svgElement("text", { x, y, "text-anchor": anchor, class: style }, text);
  const legend = lines.filter((line) => line.name).reverse();

  const chart = svgElement(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    ...xAxis.ticks.map((tick) => label(xAxis.format(tick), toX(tick), bottom + 17, "middle")),
    ...yAxis.ticks.map((tick) => label(yAxis.format(tick), left - 6, toY(tick) + 4, "end")),
    ...yAxis.ticks.map((tick) => svgElement("path", { class: "grid", d: `M${left},${toY(tick)}H${right}` })),
    label(xAxis.title, (left + right) / 2, bottom + 38, "middle"),
    label(yAxis.title, 0, top - 14, "start"),
    ...legend.map((line, index) => label(`● ${line.name}`, right - index * legendSpacing, top - 14, "end", line.style)),
  );
  for (const { style, points, hasDots } of lines) {
    const coordinates = points.map(([x, y]) => [toX(x), toY(y)]);
    chart.append(svgElement("path", { class: style, d: `M${coordinates.join("L")}` }));
    if (hasDots) chart.append(...coordinates.map(([cx, cy]) => svgElement("circle", { class: style, cx, cy, r: 3.5 })));
  }
  return chart;
}
