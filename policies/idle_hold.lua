-- Holds an app that has run no job for a while, such as a notebook. Its next job resumes it.

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    after = { type = "duration", default = "15m" },
    force = "boolean",
  })
  local reason = ("idle for %s; the next job resumes it"):format(damper.format_duration(options.after))

  ---@type damper.Policy
  local policy = {}

  function policy.hold(app, ctx)
    if app.idle_since and ctx.now - app.idle_since >= options.after then
      return { reason = reason, force = options.force }
    end
  end

  return policy
end
