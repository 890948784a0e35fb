-- Keeps the executors of the apps that it matches from being drained for priority, fair share or a
-- policy. They give way last to a guarantee or a lowered limit.

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, { max_age = "duration" })

  ---@type damper.Policy
  local policy = {}

  function policy.rank(app, ctx)
    if not options.max_age or ctx.now - app.created < options.max_age then return { protect = true } end
  end

  return policy
end
