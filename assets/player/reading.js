const READING_TAGS = new Set("p br hr h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s a table thead tbody tr th td".split(" "));

/** Builds the nodes that traces/reading.py describes. */
function readingNodes(nodes) {
  return nodes.map((node) => {
    if (typeof node === "string") return node;
    const [tag, children, { href, start }] = node;
    const built = make(READING_TAGS.has(tag) ? tag : "span", "");
    if (/^(https?|mailto):/i.test(href)) Object.assign(built, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
    if (start !== undefined) built.start = start;
    built.append(...readingNodes(children));
    return built;
  });
}
