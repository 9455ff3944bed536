-- wrk script. Its arguments are "body" and a file to post again and again, or "requests" and a file of whole HTTP
-- requests, each ended by a zero byte, to send in turn.
local requests, sent = {}, 0

function init(arguments)
  local content = assert(io.open(arguments[2], "rb")):read("*a")
  if arguments[1] == "body" then
    requests[1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, content)
    return
  end
  local start = 1
  while start < #content do
    local stop = content:find("\0", start, true)
    requests[#requests + 1] = content:sub(start, stop - 1)
    start = stop + 1
  end
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function done(summary, latency)
  local seconds = summary.duration / 1e6
  io.write(string.format('{"rate": %f, "sent": %d, "refused": %d, "median_us": %f}\n',
    (summary.requests - summary.errors.status) / seconds, summary.requests, summary.errors.status, latency:percentile(50)))
end
