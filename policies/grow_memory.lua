-- Grows an executor's memory in place when it is nearly all in use.

local MI = damper.quantity("1Mi")

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    threshold = { type = "number", above = 0, at_most = 1, default = 0.9 },
    factor = { type = "number", above = 1, at_most = 16, default = 1.25 },
    maximum = "bytes",
  })

  ---@type damper.Policy
  local policy = {}

  function policy.resize(_, executor)
    local used, memory = executor.memory_used, executor.memory
    if not used or used < options.threshold * memory then return nil end
    local wanted = math.min(math.ceil(memory * options.factor / MI) * MI, options.maximum or math.huge)
    if wanted <= memory then return nil end
    local reason = ("%d%% of its %s is in use"):format(100 * used // memory, damper.format_quantity(memory))
    return { memory = wanted, reason = reason }
  end

  return policy
end
