-- Answers each hook with what the fact of its name says for that hook. "fail" and "spin" do that.
return function(given)
  local options = damper.options(given, { fact = { type = "string", required = true } })
  local policy = {}
  for _, hook in ipairs({ "admit", "rank", "scale", "hold", "resize" }) do
    policy[hook] = function(...)
      local ctx = select(-1, ...)
      local answer = (ctx.facts[options.fact] or {})[hook]
      while answer == "spin" do
        answer = answer .. ""
      end
      if answer == "fail" then error("told to fail") end
      return answer
    end
  end
  return policy
end
