-- Rejects an app that lacks one of the labels, or whose value for it has the wrong form.

---@param text any
---@return string
local function pattern(text)
  assert(type(text) == "string", 'expected a Lua pattern such as "^%l+$"')
  local _ = (""):match(text) -- raises if it is malformed
  return text
end

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    labels = { type = "string", list = true, required = true },
    pattern = { type = pattern },
  })

  ---@type damper.Policy
  local policy = {}

  function policy.admit(app, ctx)
    if ctx.added_profile then return nil end -- a running app cannot change its labels
    local missing = {}
    for _, label in ipairs(options.labels) do
      local value = app.labels[label] or ""
      if value == "" then
        missing[#missing + 1] = "spark.damper.label." .. label
      elseif options.pattern and not value:match(options.pattern) then
        return { reject = ('label %s is "%s", which does not match %s'):format(label, value, options.pattern) }
      end
    end
    if #missing > 0 then return { reject = "labels are missing: set " .. table.concat(missing, " and ") } end
  end

  return policy
end
