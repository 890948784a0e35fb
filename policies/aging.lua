-- Raises an app's priority the longer it has to wait for executors.

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    every = { type = "duration", above = 0, default = "5m" },
    step = { type = "count", above = 0, default = 1 },
    maximum = { type = "count", at_most = 1000000, default = 10 },
  })

  ---@type damper.Policy
  local policy = {}

  function policy.rank(app, ctx)
    local waited = ctx.now - (app.waiting_since or ctx.now)
    local earned = math.min(waited // options.every * options.step, options.maximum)
    -- The app keeps what it earned, or it would lose its executors the moment that it got them.
    local bonus = math.max(earned, math.min(ctx.memo.bonus or 0, options.maximum))
    if bonus > 0 then
      ctx.memo.bonus = bonus
      return { priority = app.priority + bonus }
    end
  end

  return policy
end
