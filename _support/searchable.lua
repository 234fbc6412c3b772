-- On the site, a table in a cell of class `searchable` gets a search box.
function Div(cell)
  if cell.classes:includes("searchable") and quarto.doc.is_format("html") then
    quarto.doc.add_html_dependency({ name = "searchable", scripts = { "searchable.js" } })
  end
end
