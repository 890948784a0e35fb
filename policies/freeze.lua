-- While a fact is set, new apps wait, and those that run stop growing or are held.

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    fact = { type = "string", default = "freeze" },
    running = { one_of = { "stop_growth", "hold", "ignore" }, default = "stop_growth" },
    force = "boolean",
  })

  ---@param ctx damper.Context
  ---@return string? # why, if there is a freeze
  local function frozen(ctx)
    local fact = ctx.facts[options.fact]
    if not fact or fact == 0 or fact == "" then return nil end
    return type(fact) == "string" and "frozen: " .. fact or "frozen"
  end

  ---@type damper.Policy
  local policy = {}

  function policy.admit(_, ctx)
    local reason = frozen(ctx)
    -- For an app that already runs, `running` decides.
    if reason and not ctx.added_profile then return { wait = reason } end
  end

  if options.running == "stop_growth" then
    function policy.scale(_, profile, ctx)
      local reason = frozen(ctx)
      if reason then return { cap = profile.granted, drain = false, reason = reason } end
    end
  elseif options.running == "hold" then
    function policy.hold(_, ctx)
      local reason = frozen(ctx)
      if reason then return { reason = reason, force = options.force } end
    end
  end

  return policy
end
