-- Holds apps once their queue or user has used up its resource-hours for the day, week or month.

local units = { cpu_hours = "core-hours", gpu_hours = "GPU-hours", memory_gib_hours = "GiB-hours" }
local meters = { "cpu_hours", "gpu_hours", "memory_gib_hours" }

-- Hours are sums of floats: 10 can come out as 9.9999999999.
local ROUNDING = 1e-9

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    cpu_hours = { type = "number", above = 0 },
    gpu_hours = { type = "number", above = 0 },
    memory_gib_hours = { type = "number", above = 0 },
    per = { one_of = { "day", "week", "month" }, default = "day" },
    zone = { type = "zone", default = "UTC" },
    by = { one_of = { "queue", "user", "app" }, default = "queue" },
    queue = "queue",
    force = { type = "boolean", default = true },
  })
  if not (options.cpu_hours or options.gpu_hours or options.memory_gib_hours) then
    damper.bad_option("cpu_hours", "give cpu_hours, gpu_hours or memory_gib_hours")
  end
  if options.queue and options.by == "app" then damper.bad_option("queue", 'queue does not go with by = "app"') end

  -- Holding an app outside the budget's queue would save nothing.
  ---@param app damper.App
  ---@return boolean
  local function is_covered(app)
    return not options.queue or (app.queue .. "."):find(options.queue .. ".", 1, true) == 1
  end

  -- Whose use counts against the app, and what to call them.
  ---@param app damper.App
  ---@return damper.UsageQuery, string?
  local function spender(app)
    if options.by == "app" then return { app = app.id }, app.id end
    if options.by == "user" then return { user = app.user, queue = options.queue }, app.user end
    return { queue = options.queue or app.queue }, options.queue or app.queue
  end

  ---@type damper.Policy
  local policy = {}

  function policy.hold(app, ctx)
    local query, name = spender(app)
    if not name or not is_covered(app) then return nil end
    query.since = options.zone:start_of(options.per, ctx.now)
    local used = ctx.usage(query)
    for _, meter in ipairs(meters) do
      if options[meter] and used[meter] + ROUNDING >= options[meter] then
        local budget = ("%g %s for the %s"):format(options[meter], units[meter], options.per)
        return { reason = ("%s %s has used its %s"):format(options.by, name, budget), force = options.force }
      end
    end
  end

  return policy
end
