-- Seeded calls of the string and table functions, one result a line. library_test.c runs this file
-- in the sandbox and in plain Lua, and compares the lines.

local seed = 20261225
local function random(count)
  seed = (seed * 1103515245 + 12345) % (1 << 31)
  return (seed >> 8) % count + 1
end

local function pick(choices) return choices[random(#choices)] end

local function joined(count, make)
  local text = ""
  for _ = 1, count do
    text = text .. make()
  end
  return text
end

local letters = { "a", "a", "a", "b", "b", "A", "z", "1", " ", "(", ")", "]", "-", "^", "%", ".", "\0", "\200" }
local singles = {
  "a", "a", "b", ".", ".", "%a", "%d", "%s", "%w", "%p", "%u", "%l", "%c", "%x", "%g", "%A", "%S", "%W", "%z",
  "%.", "%%", "%(", "%-", "\0", "\200", "[ab]", "[^ab]", "[a-z]", "[%d%s]", "[]a]", "[^]]", "[a-]",
  "[%]-]", "[\1-\255]",
}
local wholes = { "%b()", "%baa", "%f[%w]", "%f[^a]", "%f[%z]", "()", "a$b", "a^" }
local junk = { "a", "b", "%", "[", "]", "(", ")", "^", "$", "*", "+", "-", "?", ".", "%1", "%0", "%b", "%f" }

local function item(depth)
  local kind = random(10)
  if kind == 1 then return pick(wholes) end
  if kind == 2 and depth < 2 then return "(" .. joined(random(2), function() return item(depth + 1) end) .. ")" end
  return pick(singles) .. pick({ "", "", "*", "+", "-", "?" })
end

local function good_pattern()
  local body = joined(random(4) - 1, function() return item(0) end)
  if random(8) == 1 then body = "(" .. item(2) .. ")" .. body .. "%1" end
  return pick({ "", "", "", "^" }) .. body .. pick({ "", "", "", "$" })
end

local lines = {}

local function show(...)
  local text = ""
  for index = 1, select("#", ...) do
    text = text .. (" %q"):format((select(index, ...)))
  end
  return text
end

local function record(label, ok, ...) lines[#lines + 1] = label .. " ->" .. (ok and show(...) or " error") end

local function all_matches(subject, pattern, start)
  local text = ""
  for first, second in subject:gmatch(pattern, start) do
    text = text .. show(first, second)
  end
  return text
end

local lookup = { a = "A", b = false, [1] = 2, z = {} }
local replacements = { "", "x", "%0%0", "<%1>", "%2", "%%", "%", "%a", 7, lookup, show }

local function try_pattern(kind, pattern)
  local subject = joined(random(12) - 1, function() return pick(letters) end)
  local start, replacement = pick({ 1, 1, 1, 2, 0, -2, -20, 6, 20, math.mininteger }), random(#replacements)
  local label = kind .. show(subject, pattern, start, replacement)
  record(label .. " find", pcall(string.find, subject, pattern, start))
  record(label .. " plain", pcall(string.find, subject, subject:sub(random(4), random(6)), start, true))
  record(label .. " match", pcall(string.match, subject, pattern, start))
  record(label .. " gmatch", pcall(all_matches, subject, pattern, start))
  record(label .. " gsub", pcall(string.gsub, subject, pattern, replacements[replacement], pick({ 99, 99, 2, 0 })))
end

local function try_tables()
  local list = {}
  for index = 1, random(9) - 1 do
    list[index] = random(20)
  end
  local a, b, c = random(11) - 2, random(11) - 2, random(11) - 2
  local label = "table" .. show(a, b, c, table.unpack(list))
  record(label .. " concat", pcall(table.concat, list, ",", a, b))
  record(label .. " unpack", pcall(table.unpack, list, a, b))
  record(label .. " insert", pcall(table.insert, list, a, 0))
  record(label .. " remove", pcall(table.remove, list, math.max(b, 1)))
  record(label .. " pop", pcall(table.remove, list))
  table.sort(list, pick({ false, function(x, y) return x > y end }) or nil)
  record(label .. " sort", true, table.unpack(list))
  record(label .. " move", true, table.unpack(table.move(list, a, b, c), -1, 20))
end

for _ = 1, 8000 do
  try_pattern("good", good_pattern())
end
for _ = 1, 3000 do
  try_pattern("junk", joined(random(6), function() return pick(junk) end))
end
for _ = 1, 1000 do
  try_tables()
end
return lines
