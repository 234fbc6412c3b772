-- How tables, answers and downloads are laid out on the site and in the PDF.
local in_pdf = quarto.doc.is_format("typst")

local function shaded(content, colour, wrap)
  local opening = '#block(width: 100%, inset: 8pt, fill: rgb("' .. colour .. '"))['
  content:insert(1, wrap("typst", opening))
  content:insert(wrap("typst", "]"))
  return content
end

local function has_long_word(grid)
  local found = false
  grid:walk({ Str = function(word) found = found or utf8.len(word.text) > 22 end })
  return found
end

function Table(grid)
  if in_pdf then
    -- Typst does not break a long id unless it is given places to.
    return grid:walk({ Str = function(word)
      if utf8.len(word.text) > 22 then return pandoc.Str((word.text:gsub("(%w%w%w%w)", "%1\u{200B}"))) end
    end })
  end
  -- On a phone, each row of a wide table becomes a card, and each cell needs its heading.
  if #grid.head.rows > 0 and (#grid.colspecs > 3 or #grid.colspecs > 1 and has_long_word(grid)) then
    for _, row in ipairs(grid.bodies[1].body) do
      for at, cell in ipairs(row.cells) do
        cell.attr = pandoc.Attr("", {}, { heading = pandoc.utils.stringify(grid.head.rows[1].cells[at].contents) })
      end
    end
    return grid
  end
end

function Div(block)
  if not in_pdf then return nil end
  if block.classes:includes("for-authors") then return {} end
  if block.classes:includes("answer") then return shaded(block.content, "#f0f6fa", pandoc.RawBlock) end
  if block.classes:includes("sheet") then
    block.content:insert(1, pandoc.RawBlock("typst", "#block(breakable: false, width: 100%, above: 2em)["))
    block.content:insert(pandoc.RawBlock("typst", "]"))
    return block
  end
end

function Span(span)
  if not in_pdf then return nil end
  if span.classes:includes("downloads") then return {} end
  if span.classes:includes("run") then
    return shaded(span.content, span.classes:includes("simulated") and "#fdf1dc" or "#f3f5f7", pandoc.RawInline)
  end
  if span.classes:includes("formula") then return pandoc.Strong(span.content) end
end

-- The PDF's contents follow its summary.
function Header(heading)
  if in_pdf and heading.identifier == "sec-data" then
    return { pandoc.RawBlock("typst", "#heading(level: 2, numbering: none)[Contents]\n#outline(title: none, depth: 1)"), heading }
  end
end

-- Pandoc leaves these marks live in Typst: headings, lists, dashes, soft hyphens and the like.
local LIVE = { "^[=/+%-]", "^%d+%.$", "^%.%a", "%-[%-?]", "%.%.%." }

local function as_text(word)
  for _, mark in ipairs(LIVE) do
    if word.text:find(mark) then return pandoc.RawInline("typst", (word.text:gsub("[!-/:-@[-`{-~]", "\\%0"))) end
  end
end

function Pandoc(document)
  if in_pdf then
    document.blocks = document.blocks:walk({ Str = as_text })
    return document
  end
end
