-- An app borrows the whole cluster, and then another queue wants half of it.
local function contest(labels, guaranteed)
  local cluster = damper.cluster {
    capacity = { cpu = 8 },
    queues = { adhoc = {}, etl = { guaranteed = guaranteed } },
    policies = { { "protect", max_age = "1h", match = { labels = { critical = "yes" } } } },
  }
  local borrower = cluster:register { queue = "adhoc", labels = labels, demand = 8 }
  return cluster, borrower, cluster:register { queue = "etl", demand = 4 }
end

test("an app that does not match gives back what it borrowed", function()
  local _, borrower, owner = contest {}
  borrower:expect { running = 4, protect = false }
  owner:expect { running = 4 }
end)

test("one that matches keeps it until max_age", function()
  local cluster, borrower, owner = contest { critical = "yes" }
  cluster:advance("59m55s")
  borrower:expect { running = 8, protect = true }
  cluster:advance("5s")
  owner:expect { running = 4 }
end)

test("a guarantee still takes back what it lent", function()
  local _, borrower, owner = contest({ critical = "yes" }, { cpu = 2 })
  borrower:expect { running = 6, protect = true }
  owner:expect { running = 2 }
end)

test("an operator can still hold it", function()
  local _, borrower = contest { critical = "yes" }
  borrower:hold():expect { state = "held", live = 0 }
end)
