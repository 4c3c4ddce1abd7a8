# The rows of $listings[0][$command] that the input, an array of rows, does not have. A row may have gained
# keys. "<number>" and "<string>" stand for any value of that type.
def fits($wanted):
  . as $found
  | if $wanted == "<\(type)>" then true
    elif type != ($wanted | type) then false
    elif type == "object" then all($wanted | keys[]; . as $key | $found | has($key) and (.[$key] | fits($wanted[$key])))
    elif type == "array" then all($wanted[]; . as $item | any($found[]; fits($item)))
    else . == $wanted end;

# Two values of 0.1.0 were faults. A listener's or session's ID could equal a client's, and now has a letter. A
# program's "connections" counted all its IDs, and that number is now "ids".
def marked($letter): if type == "string" then sub("/"; "/" + $letter) else . end;
def corrected:
  if $command == "listeners" then .id |= marked("l")
  elif $command == "sessions" then .id |= marked("s")
  elif $command == "connections" and has("session") then .session |= marked("s")
  elif $command == "clients" and .client_kind == "program" then .ids = .connections | .connections = "<number>"
  else . end;

. as $rows | $listings[0][$command][] | corrected | . as $row | select(any($rows[]; fits($row)) | not)
