-- Caps or holds apps during windows of local time.

local weekdays = { "mon", "tue", "wed", "thu", "fri", "sat", "sun" }

---@param text any
---@return string # in a form that compares as the times do
local function clock(text)
  local hour = type(text) == "string" and text:match("^([0-2]%d):[0-5]%d$")
  assert(hour and text <= "24:00", 'expected a time of day from "00:00" to "24:00"')
  return text
end

---@param window table
---@param weekday integer
---@return boolean
local function starts_on(window, weekday)
  for _, day in ipairs(window.days) do
    if day == weekdays[weekday] then return true end
  end
  return false
end

-- A window that runs past midnight belongs to the day on which it starts.
---@param window table
---@param date damper.Date
---@return boolean
local function is_open(window, date)
  local time = ("%02d:%02d"):format(date.hour, date.minute)
  local started = time >= window.from and starts_on(window, date.weekday)
  if window.from < window.to then return started and time < window.to end
  return started or (time < window.to and starts_on(window, (date.weekday - 2) % 7 + 1))
end

---@param given table
---@return damper.Policy
return function(given)
  local options = damper.options(given, {
    zone = { type = "zone", default = "UTC" },
    windows = {
      list = true,
      required = true,
      fields = {
        days = { one_of = weekdays, list = true, default = weekdays },
        from = { type = clock, default = "00:00" },
        to = { type = clock, default = "24:00" },
        cap = "count",
        drain = "boolean",
        hold = "boolean",
        force = "boolean",
        reason = "string",
      },
    },
  })
  local caps, holds = {}, {}
  for index, window in ipairs(options.windows) do
    if (window.cap ~= nil) == (window.hold == true) then
      damper.bad_option("windows." .. index, ("window %d needs either a cap or hold = true"):format(index))
    end
    window.reason = window.reason or ("scheduled from %s to %s"):format(window.from, window.to)
    table.insert(window.cap and caps or holds, window)
  end
  table.sort(caps, function(a, b) return a.cap < b.cap end)
  table.sort(holds, function(a, b) return a.force and not b.force end)
  local draining_caps = {}
  for _, window in ipairs(caps) do
    if window.drain ~= false then table.insert(draining_caps, window) end
  end

  ---@param windows table[]
  ---@param now integer
  ---@return table?
  local function first_open(windows, now)
    local date = options.zone:date(now)
    for _, window in ipairs(windows) do
      if is_open(window, date) then return window end
    end
  end

  ---@type damper.Policy
  local policy = {}

  if #caps > 0 then
    function policy.scale(_, profile, ctx)
      -- A hook returns only one cap. While the profile is above a cap that drains, that one goes first,
      -- even if a lower cap that only stops growth is open too.
      local window = first_open(draining_caps, ctx.now)
      if not window or profile.launching + profile.running <= window.cap then window = first_open(caps, ctx.now) end
      return window and { cap = window.cap, drain = window.drain, reason = window.reason }
    end
  end

  if #holds > 0 then
    function policy.hold(_, ctx)
      local window = first_open(holds, ctx.now)
      return window and { reason = window.reason, force = window.force }
    end
  end

  return policy
end
