-- damper.options(given, rules): checks a policy's options, converts them and fills in defaults.

-- The whole names of the config's queues.
---@type string[]
local queues

---@param value any
---@return string
local function show(value)
  return type(value) == "string" and ("%q"):format(value) or type(value) == "table" and "a table" or tostring(value)
end

---@param is_right boolean
---@param value any
---@param expected string
---@return any
local function expect(is_right, value, expected)
  if not is_right then error(("expected %s, not %s"):format(expected, show(value)), 0) end
  return value
end

---@param value any
---@return integer?
local function whole(value) return math.type(value) and math.tointeger(value) end

---@param value any
---@param expected string
---@return string
local function text(value, expected) return expect(type(value) == "string", value, expected) end

-- Each returns the value as the policy wants it, or raises.
---@type table<string, fun(value: any): any>
local readers = {
  boolean = function(value) return expect(type(value) == "boolean", value, "true or false") end,
  string = function(value) return text(value, "a string") end,
  number = function(value) return expect(type(value) == "number", value, "a number") end,
  integer = function(value) return whole(expect(whole(value) ~= nil, value, "a whole number")) end,
  count = function(value) return whole(expect((whole(value) or -1) >= 0, value, "a whole number from 0")) end,
  duration = function(value) return damper.duration(text(value, 'a duration such as "30s"')) end,
  bytes = function(value) return damper.quantity(math.type(value) and value or text(value, 'a size such as "4Gi"')) end,
  zone = function(value) return damper.zone(text(value, "the name of a time zone")) end,
}

---@param word any
---@param known string[]
---@param otherwise string
---@return string
local function hint(word, known, otherwise)
  local near = damper.suggest(tostring(word), known)
  return near and near ~= word and (' (did you mean "%s"?)'):format(near) or otherwise
end

function readers.queue(value)
  text(value, "the name of a queue")
  for _, name in ipairs(queues) do
    if name == value then return value end
  end
  local way_out = hint(value, queues, ": give its whole name, as in ml.research")
  error(("there is no queue %s%s"):format(show(value), way_out), 0)
end

---@param value any
---@param choices string[]
---@return any
local function choose(value, choices)
  for _, choice in ipairs(choices) do
    if choice == value then return value end
  end
  error(("%s is not one of %s%s"):format(show(value), table.concat(choices, ", "), hint(value, choices, "")), 0)
end

---@param value any
---@param rule damper.Rule
---@return any
local function convert(value, rule)
  if rule.one_of then return choose(value, rule.one_of) end
  value = (readers[rule.type] or rule.type --[[@as function]])(value)
  if rule.above then expect(value > rule.above, value, "more than " .. rule.above) end
  if rule.at_most then expect(value <= rule.at_most, value, "at most " .. rule.at_most) end
  return value
end

local read_fields

---@param value any
---@param rule damper.Rule
---@param path string
---@return any
local function read_one(value, rule, path)
  if rule.fields then
    if type(value) ~= "table" then damper.bad_option(path, path .. ": expected a table, not " .. show(value)) end
    return read_fields(value, rule.fields, path .. ".")
  end
  local ok, result = pcall(convert, value, rule)
  if not ok then damper.bad_option(path, ("%s: %s"):format(path, (tostring(result):gsub("^[^:]*:%d+: ", "")))) end
  return result
end

-- One value stands for a list of one.
---@param value any
---@param rule damper.Rule
---@param path string
---@return any[]
local function read_list(value, rule, path)
  if type(value) ~= "table" or (value[1] == nil and next(value) ~= nil) then return { read_one(value, rule, path) } end
  if rule.required and #value == 0 then damper.bad_option(path, path .. ": the list is empty") end
  local list = {}
  for index, item in ipairs(value) do
    list[index] = read_one(item, rule, path .. "." .. index)
  end
  return list
end

---@param given table
---@param rules table<string, any>
---@param prefix string
local function refuse_unknown(given, rules, prefix)
  local known = {}
  for name in pairs(rules) do
    known[#known + 1] = name
  end
  local otherwise = #known == 0 and "; it takes none" or "; it takes " .. table.concat(known, ", ")
  if prefix == "" then table.move({ "dry_run", "match", "name" }, 1, 3, #known + 1, known) end
  for name in pairs(given) do
    if not rules[name] then
      damper.bad_option(prefix .. name, ('unknown option "%s"%s'):format(prefix .. name, hint(name, known, otherwise)))
    end
  end
end

local rule_keys = { "above", "at_most", "default", "fields", "list", "one_of", "required", "type" }

---@param written damper.Rule|damper.OptionType
---@return damper.Rule
local function as_rule(written) return type(written) == "table" and written or { type = written } end

---@param rules table<string, damper.Rule|damper.OptionType>
---@param prefix string
---@param seen table<table, boolean> since a rule may be among its own fields
---@return string?
local function find_mistake(rules, prefix, seen)
  seen[rules] = true
  for name, written in pairs(rules) do
    local rule, path = as_rule(written), prefix .. name
    for key in pairs(rule) do
      if damper.suggest(tostring(key), rule_keys) ~= key then
        return ('the rule for %s has the unknown key "%s"%s'):format(path, key, hint(key, rule_keys, ""))
      end
    end
    if not (rule.fields or rule.one_of or readers[rule.type] or type(rule.type) == "function") then
      return ("the rule for %s has the unknown type %s"):format(path, show(rule.type))
    end
    local mistake = rule.fields and not seen[rule.fields] and find_mistake(rule.fields, path .. ".", seen)
    if mistake then return mistake end
  end
end

-- A policy that misspells one of its own options would read nil, and `cap = nil` is no cap.
---@param rules table<string, any>
---@param name any
local function check_declared(rules, name)
  if rules[name] then return end
  local known = {}
  for declared in pairs(rules) do
    known[#known + 1] = declared
  end
  error(("the policy has no option %s%s"):format(show(name), hint(name, known, ": give it a rule")), 3)
end

---@param given table
---@param rules table<string, damper.Rule|damper.OptionType>
---@param prefix string
---@return table
function read_fields(given, rules, prefix)
  refuse_unknown(given, rules, prefix)
  local options = {}
  for name, written in pairs(rules) do
    local path, value = prefix .. name, given[name]
    local rule = as_rule(written)
    if value == nil then value = rule.default end
    if value ~= nil then
      options[name] = (rule.list and read_list or read_one)(value, rule, path)
    elseif rule.required then
      damper.bad_option(path, ('the option "%s" is missing'):format(path))
    end
  end
  return setmetatable(options, { __index = function(_, name) check_declared(rules, name) end })
end

---@param given table
---@param rules table<string, damper.Rule|damper.OptionType>
---@return table
local function read_options(given, rules)
  local mistake = find_mistake(rules, "", {})
  if mistake then error(mistake, 2) end -- it is the policy's own, and not the config's
  return read_fields(given, rules, "")
end

-- script.c calls this, and what comes back is damper.options.
return function(queue_names)
  queues = queue_names
  return read_options
end
