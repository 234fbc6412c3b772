// The report starts on its first page, with no cover, so that the first pages can be handed out alone.
#set document(title: [$title$])
#set text(size: 10.5pt, lang: "en", region: "GB")
#set par(justify: false)
#set heading(numbering: "1.1")
#set math.equation(numbering: equation-numbering)
#let by-chapter(place, n) = {
  let chapter = counter(heading).at(place).first()
  if chapter == 0 { str(n) } else { numbering("1.1", chapter, n) }
}
#set figure(numbering: n => context by-chapter(here(), n))
// A reference must name the chapter of its target, and not the one that it stands in.
#show ref: it => {
  let target = it.element
  if target == none or target.func() not in (figure, math.equation) { return it }
  let count = if target.func() == figure { target.counter } else { counter(math.equation) }
  link(target.location())[#it.supplement~#by-chapter(target.location(), count.at(target.location()).first())]
}
#set bibliography(title: none, style: "chicago-author-date")
#set table(inset: (x: 4pt, y: 3.5pt), stroke: (x, y) => (bottom: 0.4pt + luma(200)))
#show table: set text(size: 9pt, hyphenate: false)
#show table.cell.where(y: 0): strong
#show figure.caption: it => align(left, text(size: 9pt, it))
#show figure.where(kind: "quarto-float-tbl"): set block(breakable: true)
#show table: it => block(breakable: it.children.len() > 100, it)
#show figure.caption.where(position: top): set block(sticky: true)
#show link: set text(fill: rgb("#0a5fa8"))
// A link to a chapter that the author has taken out is plain text.
#show link: it => context if type(it.dest) == label and query(it.dest).len() == 0 { text(fill: black, it.body) } else { it }
#show heading.where(level: 1): it => {
  if it.numbering != none { pagebreak(weak: true) }
  for kind in ("quarto-float-fig", "quarto-float-tbl") { counter(figure.where(kind: kind)).update(0) }
  counter(math.equation).update(0)
  block(below: 1em, text(size: 18pt, it))
}
#show heading.where(level: 2): it => block(above: 1.4em, below: 0.8em, text(size: 13pt, it))

#let logo = ("large", "medium", "small").map(size => brand-logo.at(size, default: none)).find(found => found != none)
#if logo != none { block(below: 1.5em, image(logo.path, height: 1.6cm, alt: logo.at("alt", default: none))) }
#block(below: 1em, text(size: 22pt, weight: "bold")[$title$])
$for(by-author)$$it.name.literal$$sep$, $endfor$ $date$
