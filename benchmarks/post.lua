-- wrk script. Arguments: a file with the body, a seed, and optionally a file of domains, most popular first.
local before, after, fixed
local domains, edges = {}, {}
local headers = {["Content-Type"] = "application/json"}

function init(arguments)
  local body = assert(io.open(arguments[1], "rb")):read("*a")
  math.randomseed(tonumber(arguments[2]))
  if not arguments[3] then
    fixed = wrk.format("POST", nil, headers, body)
    return
  end
  before, after = body:match("^(.-)DOMAIN(.*)$")
  for domain in io.lines(arguments[3]) do
    domains[#domains + 1] = domain
    edges[#domains] = (edges[#domains - 1] or 0) + 1 / #domains
  end
end

function request()
  if fixed then return fixed end
  local drawn, low, high = math.random() * edges[#edges], 1, #edges
  while low < high do
    local middle = math.floor((low + high) / 2)
    if edges[middle] < drawn then low = middle + 1 else high = middle end
  end
  return wrk.format("POST", nil, headers, before .. domains[low] .. after)
end

function done(summary, latency)
  local seconds = summary.duration / 1e6
  io.write(string.format('{"rate": %f, "refused": %d, "median_us": %f}\n',
    (summary.requests - summary.errors.status) / seconds, summary.errors.status, latency:percentile(50)))
end
