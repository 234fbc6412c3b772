# One authority's major roads, from three Department for Transport downloads. README.md beside this file says
# where to get them.
data: dft_traffic_counts_aadf.csv
columns:
  link: count_point_id
  year: year
  route: road_name
  aadt: all_motor_vehicles
  length: link_length_km
length_unit: km
where:
  road_type: Major # minor roads have no length
  local_authority_name: Leeds
labels: [start_junction_road_name, end_junction_road_name]
missing: [-1] # as STATS19 writes unknown
geometry:
  data: mrdb-2023.zip
  link: CP_Number # CP in the 2013 network
crashes:
  data: dft-road-casualty-statistics-collision-last-5-years.csv
  columns:
    id: collision_index
    year: collision_year
    date: date
    severity: collision_severity
    route: [first_road_class, first_road_number]
    x: location_easting_osgr
    y: location_northing_osgr
  crs: EPSG:27700
  within: 1000 # the lines are schematic, and a record goes only to the road that it names
  where:
    local_authority_highway: E08000035 # Leeds, with every class of road, so that the spots cover minor roads too
  fatal: [1]
  serious: [2]
  describe: [junction_detail, light_conditions, weather_conditions, road_surface_conditions]
