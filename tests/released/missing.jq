# The rows of $listings[0][$command] that the input, an array of rows, does not have. A row may have gained
# keys. "<number>" and "<string>" stand for any value of that type.
def fits($wanted):
  . as $found
  | if $wanted == "<\(type)>" then true
    elif type != ($wanted | type) then false
    elif type == "object" then all($wanted | keys[]; . as $key | $found | has($key) and (.[$key] | fits($wanted[$key])))
    elif type == "array" then all($wanted[]; . as $item | any($found[]; fits($item)))
    else . == $wanted end;

. as $rows | $listings[0][$command][] | . as $row | select(any($rows[]; fits($row)) | not)
